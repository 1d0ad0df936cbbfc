//! Replies as bytes.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::protocol::Encodable;

use crate::wire::budget::Lease;
use crate::wire::error::Hangup;

/// Less than this is quicker to copy than to hand to the kernel on its own.
const MIN_SHARED_BYTES: usize = 1 << 10;

/// What a handler returns: any of Kafka's responses, or a type that encodes itself.
pub(crate) trait Answer {
    /// Completes a frame that has its header.
    fn into_frame(self, frame: FrameBuilder, version: i16) -> Result<Frame, Hangup>;
}

impl<T: Encodable> Answer for T {
    fn into_frame(self, mut frame: FrameBuilder, version: i16) -> Result<Frame, Hangup> {
        self.encode(&mut frame.tail, version).map_err(|error| {
            let name = std::any::type_name::<T>();
            Hangup::refused(format!("cannot encode version {version} of {name}: {error}"))
        })?;
        frame.finish()
    }
}

/// A reply in the making.
pub(crate) struct FrameBuilder {
    /// The first piece once another follows it. It starts with room for the size.
    head: Option<BytesMut>,
    middle: VecDeque<Bytes>,
    /// Where to write.
    pub tail: BytesMut,
}

impl FrameBuilder {
    /// A frame without a header.
    pub fn bare() -> Self {
        let mut tail = BytesMut::with_capacity(128);
        tail.put_i32(0);
        Self { head: None, middle: VecDeque::new(), tail }
    }

    pub fn reply(correlation_id: i32, header_version: i16) -> Self {
        let mut frame = Self::bare();
        frame.tail.put_i32(correlation_id);
        if header_version >= 1 {
            // No tagged fields.
            frame.tail.put_u8(0);
        }
        frame
    }

    /// Appends bytes, without copying them unless they are few.
    pub fn share(&mut self, bytes: Bytes) {
        if bytes.len() < MIN_SHARED_BYTES {
            return self.tail.put_slice(&bytes);
        }
        match self.head {
            None => self.head = Some(self.tail.split()),
            Some(_) => self.middle.push_back(self.tail.split().freeze()),
        }
        self.middle.push_back(bytes);
    }

    pub fn finish(self) -> Result<Frame, Hangup> {
        let Self { head, middle: mut pieces, mut tail } = self;
        let mut head = head.unwrap_or_else(|| tail.split());
        pieces.push_back(tail.freeze());
        pieces.retain(|piece| !piece.is_empty());
        let remaining = head.len() + pieces.iter().map(Bytes::len).sum::<usize>();
        let size = i32::try_from(remaining - 4);
        let size = size.map_err(|_| Hangup::refused("its reply would be over 2 GiB"))?;
        head[..4].copy_from_slice(&size.to_be_bytes());
        pieces.push_front(head.freeze());
        Ok(Frame { pieces, remaining, memory: None })
    }
}

/// A reply, ready to write. The default is no reply at all.
#[derive(Default)]
pub(crate) struct Frame {
    /// None is empty.
    pieces: VecDeque<Bytes>,
    remaining: usize,
    /// Memory that was set aside for it beforehand.
    pub memory: Option<Lease>,
}

impl Buf for Frame {
    fn remaining(&self) -> usize {
        self.remaining
    }

    fn chunk(&self) -> &[u8] {
        self.pieces.front().map_or(&[], |piece| piece)
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        for (slice, piece) in slices.iter_mut().zip(&self.pieces) {
            *slice = IoSlice::new(piece);
        }
        slices.len().min(self.pieces.len())
    }

    fn advance(&mut self, mut count: usize) {
        self.remaining -= count;
        while let Some(piece) = self.pieces.front_mut() {
            if count < piece.len() {
                return piece.advance(count);
            }
            count -= piece.len();
            self.pieces.pop_front();
        }
    }
}
