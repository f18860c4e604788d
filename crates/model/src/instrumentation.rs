//! Which functions to trace, and what a process and its recorder say to each other about them.

use regex_lite::Regex;

/// Stands between the fields of a variable, and is in no pattern.
const SEPARATOR: char = '\x1f';

/// A pattern that is not set leaves nothing out.
#[derive(Clone, Debug)]
pub struct FunctionChoice {
    pub name: Regex,
    pub excluded: Option<Regex>,
    /// These two are for the path of a library, or of a Python file.
    pub module: Option<Regex>,
    pub excluded_module: Option<Regex>,
}

impl FunctionChoice {
    pub const VARIABLE: &str = "LANESCOPE_FUNCTIONS";

    /// `socket` is the abstract name at which the recorder answers.
    pub fn to_variable(&self, socket: &str) -> String {
        let others = [&self.excluded, &self.module, &self.excluded_module];
        let others = others.map(|pattern| pattern.as_ref().map_or("", Regex::as_str));
        [&[socket, self.name.as_str()][..], &others].concat().join(&SEPARATOR.to_string())
    }

    pub fn from_variable(text: &str) -> Option<(Self, &str)> {
        let mut fields = text.split(SEPARATOR);
        let (socket, name) = (fields.next()?, Regex::new(fields.next()?).ok()?);
        let [excluded, module, excluded_module] =
            std::array::from_fn(|_| Regex::new(fields.next().filter(|field| !field.is_empty())?).ok());
        Some((Self { name, excluded, module, excluded_module }, socket))
    }

    pub fn takes_module(&self, path: &str) -> bool {
        self.module.as_ref().is_none_or(|it| it.is_match(path))
            && !self.excluded_module.as_ref().is_some_and(|it| it.is_match(path))
    }

    pub fn takes_name(&self, name: &str) -> bool {
        matches_function(&self.name, name)
            && !self.excluded.as_ref().is_some_and(|it| matches_function(it, name))
    }
}

pub fn matches_function(pattern: &Regex, name: &str) -> bool {
    spellings(name).any(|name| pattern.is_match(name))
}

/// A name of C++'s also matches without its parameters.
pub fn spellings(name: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let opens_parameters = |&(_, letter): &(usize, char)| {
        depth += i32::from(letter == ')') - i32::from(letter == '(');
        letter == '(' && depth == 0
    };
    std::iter::once(name).chain(name.char_indices().rev().find(opens_parameters).map(|(at, _)| &name[..at]))
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Question {
    /// The answer is a list of [`Patch`].
    Library { path: Vec<u8>, build_id: Vec<u8> },
    /// The answer is its number.
    PythonFunction { file: Vec<u8>, name: Vec<u8> },
}

impl Question {
    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Library { path, build_id } => [b"L", &path[..], b"\0", build_id].concat(),
            Self::PythonFunction { file, name } => [b"P", &file[..], b"\0", name].concat(),
        }
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (kind, rest) = bytes.split_first()?;
        let mut fields = rest.splitn(2, |&byte| byte == 0).map(Vec::from);
        let (first, second) = (fields.next()?, fields.next()?);
        match kind {
            b'L' => Some(Self::Library { path: first, build_id: second }),
            b'P' => Some(Self::PythonFunction { file: first, name: second }),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Patch {
    /// As its library's symbols count it.
    pub address: u64,
    pub function: u32,
    /// What a jump is to replace. It is empty for a function that calls `-finstrument-functions`' hooks.
    pub original: Vec<u8>,
    /// Does as `original` did, and jumps to the rest. It is written for the library's address 0.
    pub code: Vec<u8>,
    /// A bit for each offset in `code` of a distance of 32 bits, which changes when that moves.
    pub distances: u64,
}

impl Patch {
    pub const JUMP_BYTES: usize = 5;

    pub fn encode(&self, bytes: &mut Vec<u8>) {
        let lengths = [self.original.len() as u8, self.code.len() as u8];
        let (address, distances) = (self.address.to_le_bytes(), self.distances.to_le_bytes());
        let function = self.function.to_le_bytes();
        bytes.extend([&address[..], &distances, &function, &lengths, &self.original, &self.code].concat());
    }

    /// Takes one from the start.
    pub fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let address = u64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?);
        let distances = u64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?);
        let function = u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?);
        let &[original, code] = bytes.split_off(..2)? else { return None };
        let (original, code) = (bytes.split_off(..original.into())?, bytes.split_off(..code.into())?);
        Some(Self { address, function, original: original.into(), code: code.into(), distances })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_matches_with_or_without_its_parameters() {
        let pattern = Regex::new("^a::f$").unwrap();
        assert!(
            ["a::f", "a::f(int)", "a::f(void (*)(int)) const"]
                .iter()
                .all(|it| matches_function(&pattern, it))
        );
        assert!(
            ["a::fg(int)", "a::f(int)::{lambda()#1}::operator()()"]
                .iter()
                .all(|it| !matches_function(&pattern, it))
        );
    }
}
