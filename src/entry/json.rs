//! Writing JSON text.

use serde_json::value::RawValue;

use super::Escape;

pub struct NotUtf8;

#[derive(Debug, Clone, Copy, Default)]
pub struct JsonStyle {
    pub spaced: bool,
    pub escape: Escape,
}

impl JsonStyle {
    pub fn comma(self) -> &'static [u8] {
        if self.spaced { b", " } else { b"," }
    }

    pub fn colon(self) -> &'static [u8] {
        if self.spaced { b": " } else { b":" }
    }

    /// `"name":`
    pub fn label(self, name: &str) -> Vec<u8> {
        let mut label = Vec::new();
        self.write_str(name, &mut label);
        label.extend_from_slice(self.colon());
        label
    }

    #[inline]
    pub fn write_string(self, text: &[u8], out: &mut Vec<u8>) -> Result<(), NotUtf8> {
        if self.escape != Escape::Html && is_plain(text) {
            write_quoted(text, out);
        } else {
            self.write_str(str::from_utf8(text).map_err(|_| NotUtf8)?, out);
        }
        Ok(())
    }

    pub fn write_str(self, text: &str, out: &mut Vec<u8>) {
        out.push(b'"');
        let mut copied = 0;
        for (at, character) in text.char_indices().filter(|&(_, character)| self.escapes(character)) {
            out.extend_from_slice(&text.as_bytes()[copied..at]);
            write_escape(character, out);
            copied = at + character.len_utf8();
        }
        out.extend_from_slice(&text.as_bytes()[copied..]);
        out.push(b'"');
    }

    #[inline]
    fn escapes(self, character: char) -> bool {
        match character {
            '\0'..='\x1f' | '"' | '\\' => true,
            '<' | '>' | '&' => self.escape == Escape::Html,
            ' '..='~' => false,
            '\u{2028}' | '\u{2029}' => self.escape != Escape::Minimal,
            _ => self.escape == Escape::Ascii,
        }
    }

    /// Appends a document in this style, with its numbers and the order of its members unchanged.
    pub fn write_document(self, document: &RawValue, out: &mut Vec<u8>) {
        let mut rest = document.get();
        while let Some(&byte) = rest.as_bytes().first() {
            let mut length = 1;
            match byte {
                b' ' | b'\t' | b'\n' | b'\r' => {}
                b',' => out.extend_from_slice(self.comma()),
                b':' => out.extend_from_slice(self.colon()),
                b'"' => {
                    length = literal_length(rest.as_bytes());
                    self.rewrite_literal(&rest[..length], out);
                }
                _ => out.push(byte),
            }
            rest = &rest[length..];
        }
    }

    fn rewrite_literal(self, literal: &str, out: &mut Vec<u8>) {
        if !literal.contains('\\') {
            return self.write_str(&literal[1..literal.len() - 1], out);
        }
        match serde_json::from_str::<String>(literal) {
            Ok(text) => self.write_str(&text, out),
            // Half of a surrogate pair has no other spelling.
            Err(_) => out.extend_from_slice(literal.as_bytes()),
        }
    }
}

/// For text that is known to need no escapes.
#[inline]
pub fn write_quoted(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    out.extend_from_slice(text);
    out.push(b'"');
}

/// Whether the text is printable ASCII with no quote or backslash. Having no early exit lets the
/// compiler test many bytes at once.
#[inline]
fn is_plain(text: &[u8]) -> bool {
    let special = |byte: u8| !(b' '..=b'~').contains(&byte) | (byte == b'"') | (byte == b'\\');
    text.iter().fold(0, |found, &byte| found | u8::from(special(byte))) == 0
}

/// The length, with both quotes, of the valid string literal that starts the text.
fn literal_length(text: &[u8]) -> usize {
    let mut at = 1;
    while text[at] != b'"' {
        at += if text[at] == b'\\' { 2 } else { 1 };
    }
    at + 1
}

fn write_escape(character: char, out: &mut Vec<u8>) {
    let letter = match character {
        '"' => b'"',
        '\\' => b'\\',
        '\n' => b'n',
        '\r' => b'r',
        '\t' => b't',
        '\x08' => b'b',
        '\x0c' => b'f',
        _ => {
            for unit in character.encode_utf16(&mut [0; 2]) {
                out.extend_from_slice(b"\\u");
                out.extend(
                    [12, 8, 4, 0].map(|shift| b"0123456789abcdef"[usize::from((*unit >> shift) & 15)]),
                );
            }
            return;
        }
    };
    out.extend_from_slice(&[b'\\', letter]);
}
