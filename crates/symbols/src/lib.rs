//! Makes symbols readable.

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

/// Template-heavy kernels (CUTLASS, Kokkos) nest far deeper than the library's default allows.
const MAX_NESTING: u32 = 512;
/// Back-references can make a short symbol expand exponentially.
const MAX_BYTES: usize = 1 << 20;

/// `None` if it is not a mangled C++ name, or is past the limits.
pub fn demangle(symbol: &str) -> Option<String> {
    // The library would also take a plain name such as `f` for the mangling of a type.
    if !symbol.starts_with("_Z") {
        return None;
    }
    let parsed =
        Symbol::new_with_options(symbol, &ParseOptions::default().recursion_limit(MAX_NESTING)).ok()?;
    let mut name = Bounded(String::new());
    parsed.structured_demangle(&mut name, &DemangleOptions::new().recursion_limit(MAX_NESTING)).ok()?;
    Some(name.0)
}

struct Bounded(String);

impl std::fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        if self.0.len() <= MAX_BYTES { Ok(()) } else { Err(std::fmt::Error) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_mangled_names_are_changed() {
        assert_eq!(demangle("_Z4tickPj").as_deref(), Some("tick(unsigned int*)"));
        assert_eq!(demangle("f"), None);
        assert_eq!(demangle("triton_poi_fused_add_0"), None);
    }

    #[test]
    fn endless_nesting_is_refused() {
        assert_eq!(demangle(&format!("_Z1f{}i", "P".repeat(100_000))), None);
    }
}
