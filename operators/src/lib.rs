//! Semel's typed pipeline API, codecs and state.
