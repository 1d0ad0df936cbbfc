//! A worker's output: a line for each change, with its difference and then its row.

use std::cell::RefCell;
use std::rc::Rc;

use serde::Serialize;
use timely::dataflow::ProbeHandle;

use crate::event::{Auction, Bid, WholeBid};
use crate::flow::{Diff, Rows, Time};

/// Chunks, since one growing buffer would be copied again and again.
const CHUNK_BYTES: usize = 1 << 20;
const LONG_ROW_BYTES: usize = 4 << 10;

#[derive(Default)]
pub struct Output {
    chunks: Rc<RefCell<Vec<Vec<u8>>>>,
    pub probe: ProbeHandle<Time>,
}

impl Output {
    pub fn write<D: Clone + 'static>(
        &self,
        rows: Rows<'_, D>,
        encode: impl Fn(&D, &mut Change<'_>) + 'static,
    ) {
        let chunks = Rc::clone(&self.chunks);
        rows.inspect_batch(move |_, changes| {
            let chunks = &mut chunks.borrow_mut();
            for &(ref row, _, diff) in changes {
                encode(row, &mut Change { diff, chunks });
            }
        })
        .probe_with(&self.probe);
    }

    pub fn take(&self) -> Vec<Vec<u8>> {
        self.chunks.take()
    }
}

/// Writes the rows that one change adds or takes back.
pub struct Change<'a> {
    diff: Diff,
    chunks: &'a mut Vec<Vec<u8>>,
}

impl Change<'_> {
    pub fn json(&mut self, row: impl Serialize) {
        self.line(|out| serde_json::to_writer(out, &row).expect("a row has only text and numbers"));
    }

    pub fn line(&mut self, row: impl FnOnce(&mut Vec<u8>)) {
        if self.chunks.last().is_none_or(|chunk| chunk.len() > CHUNK_BYTES - LONG_ROW_BYTES) {
            self.chunks.push(Vec::with_capacity(CHUNK_BYTES));
        }
        let out = self.chunks.last_mut().expect("there is a chunk with free space");
        out.extend_from_slice(itoa::Buffer::new().format(self.diff).as_bytes());
        out.push(b' ');
        row(out);
        out.push(b'\n');
    }
}

/// For a row, without copying the text.
pub fn borrowed_auction(auction: &Auction<String>) -> Auction<&str> {
    let &Auction { id, initial_bid, reserve, date_time, expires, seller, category, .. } = auction;
    let (item_name, description, extra) =
        (&*auction.item_name, &*auction.description, &*auction.extra);
    Auction {
        id,
        initial_bid,
        reserve,
        date_time,
        expires,
        seller,
        category,
        item_name,
        description,
        extra,
    }
}

/// For a row, without copying the text.
pub fn borrowed_bid(bid: &WholeBid) -> Bid<&str, &str> {
    let &Bid { auction, bidder, price, date_time, .. } = bid;
    Bid {
        auction,
        bidder,
        price,
        date_time,
        extra: &bid.extra,
        channel: &bid.channel,
        url: &bid.url,
    }
}
