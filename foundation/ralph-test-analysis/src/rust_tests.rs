//! Rust keeps tests beside the code. This finds them with Rust's own tokens, so that they can be put back.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// Modules that nest deeper than this are not looked into.
const DEEPEST: usize = 64;

/// An item that exists only in a build for tests.
struct TestItem {
    /// The path of the module that it is in.
    module: String,
    /// Its tokens up to its body, such as `mod tests`.
    header: String,
    /// With its attributes.
    place: Range<usize>,
}

#[derive(Default)]
struct File {
    items: Vec<TestItem>,
    /// For each module, where its last item ends.
    ends: BTreeMap<String, usize>,
}

/// The code of `now` with the tests of `start`. `None` if it has them already, or if either is not Rust.
pub fn with_owners_tests(start: &str, now: &str) -> Option<String> {
    // The lexer keeps each text that it has read for as long as its thread lives.
    let parse_both = || Some((parse(start)?, parse(now)?));
    let (old, new) = std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, parse_both).ok()?.join().ok()?
    })?;

    let mut unmatched: HashMap<(&str, &str), Vec<usize>> = HashMap::new();
    for (index, item) in old.items.iter().enumerate().rev() {
        unmatched.entry((&item.module, &item.header)).or_default().push(index);
    }
    let mut edits: Vec<(Range<usize>, String)> = Vec::new();
    for item in &new.items {
        edits.push(match unmatched.get_mut(&(&*item.module, &*item.header)).and_then(Vec::pop) {
            Some(index) => {
                (item.place.clone(), start.get(old.items[index].place.clone())?.to_owned())
            }
            None => (now.get(..item.place.start)?.trim_end().len()..item.place.end, String::new()),
        });
    }
    let mut removed: Vec<usize> = unmatched.into_values().flatten().collect();
    removed.sort_unstable();
    for item in removed.into_iter().map(|index| &old.items[index]) {
        let text = format!("\n\n{}", start.get(item.place.clone())?);
        edits.extend(new.ends.get(&item.module).map(|end| (*end..*end, text)));
    }
    edits.sort_by_key(|(place, _)| place.start);

    let (mut merged, mut copied) = (String::new(), 0);
    for (place, text) in edits {
        merged.extend([now.get(copied..place.start)?, &text]);
        copied = place.end;
    }
    merged += now.get(copied..)?;
    (merged != now).then_some(merged)
}

fn parse(text: &str) -> Option<File> {
    let mut file = File::default();
    file.ends.insert(String::new(), 0);
    read_module(text.parse().ok()?, "", &mut file);
    Some(file)
}

fn read_module(tokens: TokenStream, module: &str, file: &mut File) {
    let (mut start, mut header, mut is_test) = (None::<usize>, Vec::<String>::new(), false);
    let mut tokens = tokens.into_iter().peekable();
    while let Some(token) = tokens.next() {
        let place = token.span().byte_range();
        let first = *start.get_or_insert(place.start);
        if header.is_empty() && is_punct(&token, '#') {
            let is_inner = tokens.next_if(|next| is_punct(next, '!')).is_some();
            match tokens.next() {
                _ if is_inner => start = None,
                Some(TokenTree::Group(attribute)) => is_test |= is_for_tests(attribute.stream()),
                _ => {}
            }
            continue;
        }
        let body = match &token {
            TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => {
                Some(group.stream())
            }
            _ => None,
        };
        // These have braces before their end, as in `use a::{b, c};`.
        let needs_semicolon = body.is_some()
            && header.iter().any(|word| word == "use" || word == "=")
            && !header.iter().any(|word| word == "fn" || word == "impl");
        if !is_punct(&token, ';') && (body.is_none() || needs_semicolon) {
            let is_group = matches!(token, TokenTree::Group(_));
            header.push(if is_group { String::new() } else { token.to_string() });
            continue;
        }
        if is_test {
            let (module, header) = (module.to_owned(), header.join(" "));
            file.items.push(TestItem { module, header, place: first..place.end });
        } else if let (Some(body), [.., keyword, name]) = (body, &header[..])
            && keyword == "mod"
            && module.matches("::").count() < DEEPEST
        {
            read_module(body, &format!("{module}::{name}"), file);
        }
        file.ends.insert(module.to_owned(), place.end);
        (start, header, is_test) = (None, Vec::new(), false);
    }
}

fn is_punct(token: &TokenTree, wanted: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == wanted)
}

/// `cfg(test)`, `cfg(all(test, ..))`, or an attribute such as `test` or `tokio::test`.
fn is_for_tests(attribute: TokenStream) -> bool {
    let has_test = |tokens: TokenStream| {
        tokens.into_iter().any(|token| matches!(token, TokenTree::Ident(word) if word == "test"))
    };
    match &attribute.clone().into_iter().collect::<Vec<_>>()[..] {
        [TokenTree::Ident(name), TokenTree::Group(condition)] if name == "cfg" => {
            match &condition.stream().into_iter().collect::<Vec<_>>()[..] {
                [TokenTree::Ident(name), TokenTree::Group(all)] => {
                    name == "all" && has_test(all.stream())
                }
                _ => has_test(condition.stream()),
            }
        }
        _ => has_test(attribute),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TESTS: &str =
        "#[cfg(test)]\nmod tests {\n    #[test]\n    fn a() { assert_eq!(two(), 2, \"é }\") }\n}\n";

    #[test]
    fn the_code_stays_and_the_tests_go_back() {
        let (start, fixed) = (
            format!("fn two() {{ 0 }}\n\n{TESTS}"),
            format!("//! Docs.\nfn two() {{ 2 }}\n\n{TESTS}"),
        );
        assert_eq!(with_owners_tests(&start, &fixed), None);
        for cheat in [
            fixed.replace("assert_eq", "let two = || 2; assert_eq"),
            fixed.replace("#[cfg(test)]", "#[cfg(all(test, any()))]"),
            fixed.replace(&format!("\n{TESTS}"), ""),
            fixed.replace("\n\n#[cfg", "\n#[cfg(test)]\nuse mock::{two, three};\n\n#[cfg"),
        ] {
            assert_eq!(with_owners_tests(&start, &cheat).as_ref(), Some(&fixed), "{cheat}");
        }
    }

    #[test]
    fn tests_in_a_nested_module_are_found_and_a_string_is_none() {
        let start = "const A: &str = \"#[cfg(test)] mod x {}\"; mod inner { fn f() {} #[tokio::test] async fn t() { 1 } }";
        let now = start.replace("{ 1 }", "{ 2 }").replace("mod x", "mod y");
        assert_eq!(with_owners_tests(start, &now).unwrap(), start.replace("mod x", "mod y"));
        assert_eq!(with_owners_tests(start, "fn f( {"), None);
    }
}
