//! Shows a schema registry's records as JSON.

use semel_operators::{Header, StepError};

use crate::Monitor;

/// Does nothing without a registry.
#[derive(Default)]
pub(super) struct Schemas {
    #[cfg(feature = "registry")]
    reader: Option<semel_registry::AnyFormat>,
}

#[cfg(feature = "registry")]
impl Schemas {
    pub fn of(monitor: &Monitor) -> Self {
        let registry = monitor.0.registry.lock().clone();
        let registry = registry.as_ref().and_then(|it| it.downcast_ref());
        Self { reader: registry.map(semel_registry::AnyFormat::new) }
    }

    /// `None` if the bytes name no schema.
    pub fn to_json(
        &self,
        bytes: &[u8],
        headers: &[Header<'_>],
        is_key: bool,
    ) -> Result<Option<Vec<u8>>, StepError> {
        self.reader.as_ref().map_or(Ok(None), |it| it.to_json(bytes, headers, is_key))
    }
}

#[cfg(not(feature = "registry"))]
impl Schemas {
    pub fn of(_: &Monitor) -> Self {
        Self::default()
    }

    pub fn to_json(
        &self,
        _: &[u8],
        _: &[Header<'_>],
        _: bool,
    ) -> Result<Option<Vec<u8>>, StepError> {
        Ok(None)
    }
}
