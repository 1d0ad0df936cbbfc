/// Changes on their way to a slice, in one allocation.
#[derive(Debug, Default)]
pub struct Changes {
    bytes: Vec<u8>,
    lengths: Vec<(u32, Option<u32>)>,
}

impl Changes {
    /// Sets or deletes a key, which must be greater than the last.
    ///
    /// # Panics
    /// If the key or the value has 4 GiB or more, which no changelog would have taken.
    pub fn push(&mut self, key: &[u8], value: Option<&[u8]>) {
        let length = |bytes: &[u8]| u32::try_from(bytes.len()).expect("an entry is below 4 GiB");
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(value.unwrap_or_default());
        self.lengths.push((length(key), value.map(length)));
    }

    /// The memory that they fill.
    pub fn size(&self) -> usize {
        self.bytes.len() + size_of_val(&self.lengths[..])
    }

    pub(super) fn last_key(&self) -> Option<&[u8]> {
        let &(key, value) = self.lengths.last()?;
        let end = self.bytes.len() - value.unwrap_or(0) as usize;
        Some(&self.bytes[end - key as usize..end])
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        let mut rest = &self.bytes[..];
        let mut next = move |len| rest.split_off(..len as usize).expect("lengths match bytes");
        self.lengths.iter().map(move |&(key, value)| (next(key), value.map(&mut next)))
    }
}
