//! Logical expiry: an object that holds the value and the time at which it counts as expired.

use super::json::JsonStyle;
use super::meaning::{bytes, members, string};
use super::time::{Moment, SMALLEST_MILLIS, TimeFormat, TimeStyle, write_fraction, write_integer};
use super::{EnvelopeSettings, ExpiryUnit};

/// A quoted time with nanoseconds and an offset, and the closing brace.
const LONGEST_EXPIRY: usize = 38;

#[derive(Debug, Clone)]
pub struct Envelope {
    pub settings: EnvelopeSettings,
    /// `{"data":`
    pub opening: Vec<u8>,
    /// `,"expiry":`
    middle: Vec<u8>,
    time: TimeStyle,
}

/// The parts of an envelope that is in Redis.
pub struct Opened<'a> {
    pub data: &'a [u8],
    /// In Unix milliseconds, with the unit in which it was written.
    pub expiry: Option<(i64, ExpiryUnit)>,
}

impl Envelope {
    pub fn new(settings: &EnvelopeSettings, json: JsonStyle, time: &TimeStyle) -> Self {
        let format = if time.format == TimeFormat::Local { TimeFormat::Local } else { TimeFormat::Rfc3339 };
        Self {
            settings: settings.clone(),
            opening: [b"{", &json.label(&settings.data)[..]].concat(),
            middle: [json.comma(), &json.label(&settings.expiry)].concat(),
            time: TimeStyle { format, ..time.clone() },
        }
    }

    /// Appends all that follows the data.
    pub fn close(&self, expires_at_millis: i64, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.middle);
        let millis = expires_at_millis.max(0).unsigned_abs();
        match self.settings.unit {
            ExpiryUnit::Seconds if self.settings.fractional => {
                write_integer(millis / 1000, out);
                write_fraction((millis % 1000) as i32 * 1_000_000, out);
            }
            // Rounded up, so that no reader sees it expire before the time that a refresh plans for.
            ExpiryUnit::Seconds => write_integer(millis.div_ceil(1000), out),
            ExpiryUnit::Millis => write_integer(millis, out),
            ExpiryUnit::Iso => {
                self.time.write(Moment::from_millis(expires_at_millis), JsonStyle::default(), out)
            }
        }
        out.push(b'}');
    }

    /// `None` unless the value is an object with the data field.
    pub fn open<'a>(&self, value: &'a [u8]) -> Option<Opened<'a>> {
        let members = members(value)?;
        let expiry = members.get(self.settings.expiry.as_str()).and_then(|raw| self.read_expiry(bytes(raw)));
        Some(Opened { data: bytes(members.get(self.settings.data.as_str())?), expiry })
    }

    /// How many bytes [`Self::expiry_at_the_end`] needs from the start of a value, and from its end.
    pub fn ends(&self) -> (usize, usize) {
        (self.opening.len(), self.middle.len() + LONGEST_EXPIRY)
    }

    /// The expiry of an envelope that is spelt as we spell it. The data in between may yet be broken.
    pub fn expiry_at_the_end(&self, start: &[u8], end: &[u8]) -> Option<i64> {
        let end = end.strip_suffix(b"}").filter(|_| start.starts_with(&self.opening))?;
        let comma = memchr::memrchr(b',', end)?;
        Some(self.read_expiry(end[comma..].strip_prefix(&self.middle[..])?)?.0)
    }

    fn read_expiry(&self, raw: &[u8]) -> Option<(i64, ExpiryUnit)> {
        let unquoted = raw.starts_with(b"\"").then(|| string(raw)).flatten();
        let text = unquoted.as_deref().or_else(|| str::from_utf8(raw).ok())?;
        if let Some(moment) = Moment::parse(text.as_bytes()) {
            return Some((moment.in_zone(&self.time.zone).since_epoch().as_millis() as i64, ExpiryUnit::Iso));
        }
        let number = text.parse::<f64>().ok().filter(|number| number.is_finite())?;
        let (millis, unit) = match number {
            SMALLEST_MILLIS.. => (number, ExpiryUnit::Millis),
            // Zero is how applications say "expired", whatever their unit.
            ..=0.0 => (0.0, self.settings.unit),
            _ => (number * 1000.0, ExpiryUnit::Seconds),
        };
        // Far enough for "never", and safe to add to.
        Some(((millis.round() as i64).min(i64::MAX / 4), unit))
    }
}
