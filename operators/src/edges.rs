//! The buffers between steps.

use std::any::Any;
use std::marker::PhantomData;

use crate::record::Item;

/// The output of one step, which carries values of type `T`.
pub(crate) struct Edge<T> {
    pub index: usize,
    pub item: PhantomData<fn() -> T>,
}

/// One step's use of an edge. Readers are numbered from 1, in the order in which they run.
pub(crate) struct Input<T> {
    pub edge: Edge<T>,
    pub reader: u32,
}

impl<T> Clone for Edge<T> {
    fn clone(&self) -> Self {
        *self
    }
}
impl<T> Copy for Edge<T> {}

impl<T> Clone for Input<T> {
    fn clone(&self) -> Self {
        *self
    }
}
impl<T> Copy for Input<T> {}

type CopyBuffer = fn(&dyn Any) -> Box<dyn Any>;

#[derive(Clone)]
pub(crate) struct EdgeSpec {
    pub readers: u32,
    /// The step that fills it.
    pub writer: Option<usize>,
    new_buffer: fn() -> Box<dyn Buffer>,
    copy_buffer: Option<CopyBuffer>,
}

impl EdgeSpec {
    pub fn of<T: Send + 'static>() -> Self {
        let new_buffer = || Box::new(Vec::<Item<T>>::new()) as Box<dyn Buffer>;
        Self { readers: 0, writer: None, new_buffer, copy_buffer: None }
    }

    /// Lets the edge have several readers. Only then must `T` be `Clone`.
    pub fn share<T: Clone + 'static>(&mut self) {
        self.copy_buffer = Some(|buffer| Box::new(buffer.downcast_ref::<Vec<Item<T>>>().cloned()));
    }
}

trait Buffer: Any + Send {
    fn len(&self) -> usize;
    fn bytes_after(&self, len: usize) -> usize;
    fn truncate(&mut self, len: usize);
}

impl<T: Send + 'static> Buffer for Vec<T> {
    fn len(&self) -> usize {
        Vec::len(self)
    }

    fn bytes_after(&self, len: usize) -> usize {
        size_of_val(&self[len..])
    }

    fn truncate(&mut self, len: usize) {
        Vec::truncate(self, len);
    }
}

/// Otherwise every edge of every shard would keep the memory of the largest burst that it has had.
const MAX_RECYCLED_BYTES: usize = 4 << 20;

const TYPED: &str = "an edge is made together with its type";

/// The buffers, and how many items have been taken from each.
pub(crate) struct Edges(Vec<(EdgeSpec, Box<dyn Buffer>)>, Vec<u64>);

impl Edges {
    pub fn new(specs: &[EdgeSpec]) -> Self {
        let buffers = specs.iter().map(|spec| (spec.clone(), (spec.new_buffer)()));
        Self(buffers.collect(), vec![0; specs.len()])
    }

    /// For each edge, how many items its last reader has taken.
    pub fn taken(&mut self) -> &mut [u64] {
        &mut self.1
    }

    #[inline]
    pub fn buffer<T: 'static>(&mut self, edge: Edge<T>) -> &mut Vec<Item<T>> {
        let buffer: &mut dyn Any = &mut *self.0[edge.index].1;
        buffer.downcast_mut().expect(TYPED)
    }

    /// The waiting items. The last reader gets the items themselves and the others get copies.
    pub fn take<T: 'static>(&mut self, input: Input<T>) -> Vec<Item<T>> {
        let spec = &self.0[input.edge.index].0;
        let copy = spec.copy_buffer.filter(|_| input.reader < spec.readers);
        let buffer = self.buffer(input.edge);
        match copy {
            Some(_) if buffer.is_empty() => Vec::new(),
            Some(copy) => copy(buffer).downcast::<Option<_>>().ok().and_then(|b| *b).expect(TYPED),
            None => {
                let items = std::mem::take(buffer);
                self.1[input.edge.index] += items.len() as u64;
                items
            }
        }
    }

    /// Returns the emptied vector that `take` gave, so that its memory is used again.
    pub fn recycle<T: 'static>(&mut self, input: Input<T>, emptied: Vec<Item<T>>) {
        debug_assert!(emptied.is_empty());
        let is_small = emptied.capacity() * size_of::<Item<T>>() <= MAX_RECYCLED_BYTES;
        if is_small && input.reader == self.0[input.edge.index].0.readers {
            *self.buffer(input.edge) = emptied;
        }
    }

    pub fn len(&self, edge: usize) -> usize {
        self.0[edge].1.len()
    }

    /// The size of an edge's items after the first `len`, without what they own.
    pub fn bytes_after(&self, edge: usize, len: usize) -> usize {
        self.0[edge].1.bytes_after(len)
    }

    pub fn truncate(&mut self, edge: usize, len: usize) {
        self.0[edge].1.truncate(len);
    }

    pub fn is_read<T>(&self, edge: Edge<T>) -> bool {
        self.0[edge.index].0.readers > 0
    }

    /// Empties the buffers that `choose` picks by their number of readers.
    pub fn clear(&mut self, choose: impl Fn(u32) -> bool) {
        for (_, buffer) in self.0.iter_mut().filter(|(spec, _)| choose(spec.readers)) {
            buffer.truncate(0);
        }
    }
}
