//! Makes the program's own text short enough, and safe, to print.

use std::borrow::Cow;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Words that are in so many template arguments that they tell no two kernels apart.
const COMMON_WORDS: [&str; 25] = [
    "void",
    "bool",
    "char",
    "short",
    "int",
    "long",
    "unsigned",
    "signed",
    "const",
    "true",
    "false",
    "operator",
    "array",
    "Array",
    "tuple",
    "gpu_kernel_impl",
    "gpu_kernel_impl_nocast",
    "OffsetCalculator",
    "TrivialOffsetCalculator",
    "LoadWithoutCast",
    "StoreWithoutCast",
    "func_wrapper_t",
    "ReduceOp",
    "TensorListMetadata",
    "TensorListScalarListMetadata",
];

/// These tell less than the name of an operation.
const ELEMENT_TYPES: [&str; 4] = ["float", "double", "BFloat16", "Half"];

/// Escapes control characters, and those that reorder text, so that a name cannot steer the terminal.
pub fn harmless(text: &str) -> Cow<'_, str> {
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// A word as a shell would need it.
pub fn quoted(word: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "_-+=.,/:@%".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// Cuts out the middle, since generated names often differ only at their ends.
pub fn fit(text: &str, width: usize) -> String {
    shorten(text, width, width / 3)
}

/// Cuts off the end, as of a line of code.
pub fn cut(text: &str, width: usize) -> String {
    shorten(text, width, 0)
}

fn shorten(text: &str, width: usize, tail: usize) -> String {
    fn take(characters: impl Iterator<Item = char>, mut room: usize) -> Vec<char> {
        characters
            .take_while(|c| room.checked_sub(c.width().unwrap_or(0)).map(|left| room = left).is_some())
            .collect()
    }
    let text = harmless(text);
    if text.width() <= width {
        return text.into();
    }
    let (head, tail) = (take(text.chars(), width.saturating_sub(tail + 1)), take(text.chars().rev(), tail));
    head.into_iter().chain(['…']).chain(tail.into_iter().rev()).collect()
}

/// Drops what says least until a C++ name fits: first parameters and namespaces, then all but the telling
/// words of the template arguments.
pub fn short_kernel(name: &str, width: usize) -> String {
    let plain = without_qualifiers(&without_groups(name.strip_prefix("void ").unwrap_or(name)));
    let plain = if plain.trim().is_empty() { name } else { plain.trim() };
    let Some((function, arguments)) = plain.split_once('<').filter(|_| plain.width() > width) else {
        return fit(plain, width);
    };
    let mut words = Vec::new();
    for word in arguments.split(|c| !is_in_identifier(c)) {
        if word.len() > 2
            && word.starts_with(char::is_alphabetic)
            && !COMMON_WORDS.contains(&word)
            && !words.contains(&word)
        {
            words.push(word);
        }
    }
    words.sort_by_key(|word| ELEMENT_TYPES.contains(word));
    let with = |function: &str, count: usize| format!("{function}<{}…>", words[..count].join(","));
    if let Some(count) = (1..=words.len()).take_while(|&count| with(function, count).width() <= width).last()
    {
        return with(function, count);
    }
    // In a generic kernel the first such word is what it computes, so the function's name gives way.
    let count = words.len().min(1);
    let room = width.saturating_sub(with("", count).width()).max(width / 3);
    fit(&with(&fit(function, room), count), width)
}

/// Drops what says least until a C++ or Rust function's name fits: parameters, then template arguments, then
/// the outer namespaces.
pub fn short_function(name: &str, width: usize) -> String {
    // A class's call operator is a method like any other; a lambda's says nothing.
    let is_call_operator = name.contains("::operator()") && !name.contains("{lambda");
    let plain = without_groups(name);
    let plain = format!(
        "{}{}",
        plain.trim().trim_end_matches(" const"),
        if is_call_operator { "::operator()" } else { "" }
    );
    let plain = plain.as_str();
    if name.width() <= width || plain.is_empty() {
        return fit(name, width);
    }
    let bare = if plain.width() > width { without_arguments(plain) } else { plain.into() };
    let starts: Vec<_> = [0].into_iter().chain(bare.match_indices("::").map(|(at, _)| at + 2)).collect();
    // A method keeps its class.
    let shortest = starts.len().saturating_sub(2);
    let longer = starts[..shortest].iter().rev().take_while(|&&start| bare[start..].width() <= width).last();
    fit(&bare[*longer.unwrap_or(&starts[shortest])..], width)
}

/// Leaves `<…>` of template arguments. The brackets of an operator, and of Rust's `<T as Trait>`, are none.
fn without_arguments(name: &str) -> String {
    let (mut kept, mut depth, mut last) = (String::new(), 0usize, ' ');
    for c in name.chars() {
        match c {
            '<' if depth > 0 => depth += 1,
            '<' if is_in_identifier(last) && !kept.ends_with("operator") => {
                depth = 1;
                kept += "<…>";
            }
            '>' if depth > 0 && last != '-' => depth -= 1,
            _ if depth == 0 => kept.push(c),
            _ => {}
        }
        last = c;
    }
    kept
}

fn is_in_identifier(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Removes parameter lists, casts and lambdas. A function that encloses a lambda keeps its name.
fn without_groups(name: &str) -> String {
    let (mut kept, mut depth) = (String::new(), 0usize);
    for c in name.replace("(anonymous namespace)::", "").chars() {
        match c {
            // A function's address is a template argument, and its closing bracket goes below.
            '(' if depth == 0 && (kept.ends_with("<&") || kept.ends_with(", &")) => {}
            ')' if depth == 0 && kept.contains('&') => {}
            '(' | '{' => depth += 1,
            ')' | '}' if depth > 0 => {
                depth -= 1;
                kept.extend((depth == 0).then_some('\0'));
            }
            _ if depth == 0 => kept.push(c),
            _ => {}
        }
    }
    [("\0 const::", "\0::"), ("::\0", ""), ("::operator\0", ""), ("\0::", "."), ("\0", "")]
        .into_iter()
        .fold(kept, |text, (from, to)| text.replace(from, to))
}

fn without_qualifiers(name: &str) -> String {
    let mut kept = String::new();
    let mut pieces = name.split("::").peekable();
    while let Some(piece) = pieces.next() {
        let is_qualifier = pieces.peek().is_some();
        kept += if is_qualifier { piece.trim_end_matches(is_in_identifier) } else { piece };
        if is_qualifier && piece.ends_with('>') {
            kept += "::";
        }
    }
    kept.replace(" >", ">")
}

#[cfg(test)]
mod tests {
    use super::*;

    const COPY: &str = "void at::native::elementwise_kernel<128, 4, at::native::gpu_kernel_impl_nocast<at::native::\
        direct_copy_kernel_cuda(at::TensorIteratorBase&)::{lambda()#3}::operator()() const::{lambda()#12}::operator()() \
        const::{lambda(c10::BFloat16)#1}>(at::TensorIteratorBase&)::{lambda(int)#1}>(int, at::native::Functor)";

    #[test]
    fn a_long_name_keeps_the_words_that_tell_it_apart() {
        assert_eq!(short_kernel("tick(unsigned int*)", 40), "tick");
        assert_eq!(short_kernel("void gated<&(silu(float)), float>(float&)", 40), "gated<&silu, float>");
        assert_eq!(
            short_kernel("void ns::(anonymous namespace)::scale<float, (bool)1>(float*)", 40),
            "scale<float, 1>"
        );
        assert_eq!(
            short_kernel(COPY, 90),
            "elementwise_kernel<128, 4, gpu_kernel_impl_nocast<direct_copy_kernel_cuda>>"
        );
        assert_eq!(short_kernel(COPY, 50), "elementwise_kernel<direct_copy_kernel_cuda…>");
        assert_eq!(short_kernel(COPY, 40), "elementwi…rnel<direct_copy_kernel_cuda…>");
    }

    #[test]
    fn a_long_function_keeps_its_class() {
        let name =
            "at::Tensor c10::Dispatcher::call<at::Tensor, long (*)(int)>(c10::Handle<int> const&) const";
        assert_eq!(short_function(name, 100), name);
        assert_eq!(short_function(name, 40), "at::Tensor c10::Dispatcher::call<…>");
        assert_eq!(short_function(name, 20), "Dispatcher::call<…>");
        assert_eq!(short_function("std::ostream::operator<<(unsigned long)", 30), "std::ostream::operator<<");
        assert_eq!(
            short_function("<Map<Range<usize>, F> as Iterator>::fold", 30),
            "<Map<…> as Iterator>::fold"
        );
    }

    #[test]
    fn any_name_fits_any_width() {
        let deep = format!("void k<{}int{}>()", "cute::Layout<".repeat(500), ">".repeat(500));
        for name in [COPY, &deep, "((((", "<<<", "::", "日本語のカーネル名", "a\u{1b}[2Jb", ""] {
            for width in 1..60 {
                for short in [short_kernel(name, width), short_function(name, width)] {
                    assert!(short.width() <= width && !short.contains('\u{1b}'), "{short:?} in {width}");
                    assert_eq!(short.is_empty(), name.is_empty());
                }
            }
        }
    }

    #[test]
    fn words_are_quoted_for_a_shell() {
        assert_eq!(
            ["a.py", "two words", "it's", ""].map(quoted),
            ["a.py", "'two words'", r"'it'\''s'", "''"]
        );
    }
}
