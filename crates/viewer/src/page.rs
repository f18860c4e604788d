//! The page as one text. Its modules are joined here, so that a build needs no tools for the web.

use lanescope_store::digest;

/// Each comes after those that it imports, and no two declare the same name.
macro_rules! modules {
    ($($name:literal),*) => { [$(include_str!(concat!("../web/", $name, ".js"))),*] };
}

const MODULES: &[&str] = &modules![
    "dom",
    "units",
    "colours",
    "state",
    "backend",
    "table",
    "summary",
    "flame-tree",
    "flame",
    "lanes",
    "listing",
    "roofline",
    "kernels",
    "changes",
    "layout",
    "paint",
    "details",
    "gestures",
    "timeline",
    "main"
];

fn script() -> String {
    let (mut script, mut is_in_import) = (String::new(), false);
    for line in MODULES.iter().flat_map(|module| module.lines()) {
        if is_in_import || line.starts_with("import ") {
            is_in_import = !line.ends_with(';');
        } else {
            script.extend([line.strip_prefix("export ").unwrap_or(line), "\n"]);
        }
    }
    script
}

/// With `answers`, which is JSON, the page asks no server.
pub(crate) fn with(answers: Option<&str>) -> String {
    // In JSON this sign can only be inside a string, where the escape means the same.
    let (json, script) = (answers.unwrap_or("null").replace('<', "\\u003c"), script());
    // No text in the recording can hold a digest of itself.
    let nonce = digest([&*json, &script].concat().as_bytes());
    let (style, server) =
        (include_str!("../web/style.css"), if answers.is_some() { "'none'" } else { "'self'" });
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; connect-src {server}; img-src data:; base-uri 'none'; form-action 'none'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>lanescope</title>
<link rel="icon" href="data:,">
<style nonce="{nonce}">{style}</style>
<noscript>This page needs JavaScript.</noscript>
<script type="application/json" id="answers">{json}</script>
<script type="module" nonce="{nonce}">{script}</script>
</html>
"#
    )
}
