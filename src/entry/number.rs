//! Numbers as text, so that no digit is ever lost.

/// The largest integer that JavaScript holds exactly.
const MAX_SAFE_INTEGER: &[u8] = b"9007199254740991";

#[inline]
fn unsigned(text: &[u8]) -> &[u8] {
    text.strip_prefix(b"-").unwrap_or(text)
}

#[inline]
pub fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(|byte| !byte.is_ascii_digit()).unwrap_or(text.len()))
}

/// What follows the integer part of a JSON number.
#[inline]
fn after_integer(text: &[u8]) -> Option<&[u8]> {
    match split_digits(unsigned(text)) {
        ([] | [b'0', _, ..], _) => None,
        (_, rest) => Some(rest),
    }
}

#[inline]
pub fn is_integer(text: &[u8]) -> bool {
    after_integer(text).is_some_and(<[u8]>::is_empty)
}

/// Whether this is a number by JSON's grammar.
#[inline]
pub fn is_number(text: &[u8]) -> bool {
    let Some(mut rest) = after_integer(text) else { return false };
    if let [b'.', fraction @ ..] = rest {
        let (digits, after) = split_digits(fraction);
        if digits.is_empty() {
            return false;
        }
        rest = after;
    }
    match rest {
        [] => true,
        [b'e' | b'E', b'+' | b'-', exponent @ ..] | [b'e' | b'E', exponent @ ..] => {
            !exponent.is_empty() && exponent.iter().all(u8::is_ascii_digit)
        }
        _ => false,
    }
}

/// Drops the leading zeros of MySQL's ZEROFILL.
#[inline]
pub fn without_padding(mut text: &[u8]) -> &[u8] {
    while let [b'0', b'0'..=b'9', ..] = text {
        text = &text[1..];
    }
    text
}

pub fn is_big_integer(text: &[u8]) -> bool {
    let digits = unsigned(text);
    (digits.len(), digits) > (MAX_SAFE_INTEGER.len(), MAX_SAFE_INTEGER) && is_integer(text)
}

/// Appends a number, with zeros added up to `scale` decimal places. It never rounds.
pub fn write_scaled(number: &[u8], scale: u8, out: &mut Vec<u8>) {
    out.extend_from_slice(number);
    let places = match after_integer(number) {
        Some([]) if scale > 0 => {
            out.push(b'.');
            0
        }
        Some([b'.', fraction @ ..]) if fraction.iter().all(u8::is_ascii_digit) => fraction.len(),
        _ => return,
    };
    out.resize(out.len() + usize::from(scale).saturating_sub(places), b'0');
}

/// Whether both are numbers with exactly the same value: `19.9`, `19.90` and `1.99e1`.
pub fn same_number(left: &[u8], right: &[u8]) -> bool {
    normal_form(left).is_some_and(|left| Some(left) == normal_form(right))
}

/// The sign, the significant digits, and the power of ten of the last of them.
fn normal_form(text: &[u8]) -> Option<(bool, String, i64)> {
    let magnitude = str::from_utf8(unsigned(text)).ok().filter(|_| is_number(text))?;
    let (mantissa, exponent) = magnitude.split_once(['e', 'E']).unwrap_or((magnitude, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = [whole, fraction].concat();
    let trimmed = digits.trim_end_matches('0');
    if trimmed.is_empty() {
        return Some((false, String::new(), 0));
    }
    let shift = (digits.len() - trimmed.len()) as i64 - fraction.len() as i64;
    let power = exponent.parse::<i64>().ok()?.checked_add(shift)?;
    Some((text[0] == b'-', trimmed.trim_start_matches('0').to_owned(), power))
}
