//! Telling an entry from a null marker by its size, which reads no value and so makes no key look hot.

use crate::store::{Batch, Store, StoreError, decode};

/// What Redis needs for a short string, beyond its key and its value.
const STRING_OVERHEAD: usize = 100;

/// Whether each key surely holds more than a string of this length. `None` for a key that is absent.
pub async fn are_longer_than(
    store: &Store,
    keys: &[&[u8]],
    length: usize,
) -> Result<Vec<Option<bool>>, StoreError> {
    let mut batch = Batch::with_capacity(keys.len());
    for key in keys {
        batch.push(key, redis::cmd("MEMORY").arg("USAGE").arg(key).arg("SAMPLES").arg(1).take());
    }
    let is_longer = |(key, size): (&&[u8], _)| match decode::<Option<usize>>(size) {
        Ok(size) => size.map(|size| size > key.len() + length + STRING_OVERHEAD),
        // Some hosts deny the command.
        Err(_) => Some(false),
    };
    Ok(keys.iter().zip(store.send(batch).await?.values).map(is_longer).collect())
}
