//! Key names and ids as people see them.

use std::fmt::Write;

/// Longer names are cut, so that one key cannot fill a report.
const MAX_SHOWN_BYTES: usize = 512;

/// Renders bytes as one harmless line. Invalid UTF-8, control characters and characters that
/// reorder text become `\xNN`.
pub fn printable(bytes: &[u8]) -> String {
    let mut shown = String::with_capacity(bytes.len().min(MAX_SHOWN_BYTES));
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if shown.len() >= MAX_SHOWN_BYTES {
                return shown + "…";
            }
            if character.is_control() || changes_layout(character) {
                push_escaped(&mut shown, character.encode_utf8(&mut [0; 4]).as_bytes());
            } else {
                shown.push(character);
            }
        }
        if shown.len() >= MAX_SHOWN_BYTES && !chunk.invalid().is_empty() {
            return shown + "…";
        }
        push_escaped(&mut shown, chunk.invalid());
    }
    shown
}

/// The same for a message, which is not cut.
pub fn printable_line(text: &str) -> String {
    text.chars().map(|character| printable(character.encode_utf8(&mut [0; 4]).as_bytes())).collect()
}

fn changes_layout(character: char) -> bool {
    matches!(character, '\u{061c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Appends each byte as `\xNN`.
pub fn push_escaped(text: &mut String, bytes: &[u8]) {
    for byte in bytes {
        let _ = write!(text, "\\x{byte:02x}");
    }
}

/// A SCAN pattern that matches exactly these bytes.
pub fn glob_literal(bytes: &[u8]) -> Vec<u8> {
    let mut pattern = Vec::with_capacity(bytes.len());
    for &byte in bytes {
        if b"*?[]\\".contains(&byte) {
            pattern.push(b'\\');
        }
        pattern.push(byte);
    }
    pattern
}

/// What every name that matches this pattern begins with.
pub fn literal_start_of_glob(pattern: &[u8]) -> Vec<u8> {
    let mut bytes = pattern.iter().copied();
    let next = || match bytes.next()? {
        b'*' | b'?' | b'[' => None,
        b'\\' => bytes.next(),
        byte => Some(byte),
    };
    std::iter::from_fn(next).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terminal_escapes_and_binary_become_text() {
        assert_eq!(printable(b"a\x1b[2J\n\xff"), "a\\x1b[2J\\x0a\\xff");
        assert_eq!(printable("商品:\u{202e}1".as_bytes()), "商品:\\xe2\\x80\\xae1");
    }

    #[test]
    fn long_names_are_cut() {
        assert!(printable(&[0xff; 100_000]).len() < MAX_SHOWN_BYTES + 16);
        assert!(printable(&[b'a'; 100_000]).ends_with('…'));
    }

    #[test]
    fn glob_characters_are_escaped() {
        assert_eq!(glob_literal(b"a*[b]?\\"), b"a\\*\\[b\\]\\?\\\\");
    }

    #[test]
    fn a_pattern_begins_with_what_was_escaped() {
        let pattern = [glob_literal(b"a*[b]?\\"), b"*:c".to_vec()].concat();
        assert_eq!(literal_start_of_glob(&pattern), b"a*[b]?\\");
    }
}
