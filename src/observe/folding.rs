//! Key names grouped by prefix.
