//! What the rows of a group can be ranked by.

use std::cmp::Reverse;

use bytes::Bytes;

use crate::{Key, Text};

/// A type that [`min`](crate::Regrouped::min), [`max`](crate::Regrouped::max) and
/// [`top_n`](crate::Regrouped::top_n) can compare.
///
/// Numbers, `bool`, `char`, text and bytes are, and so are an `Option`, a [`Reverse`] and a tuple of those.
/// They compare as in Rust. As in PostgreSQL, NaN is greater than any other float.
#[diagnostic::on_unimplemented(
    message = "rows cannot be ranked by `{Self}`",
    note = "rank by a number, text or a tuple of those; `std::cmp::Reverse` turns an order around"
)]
pub trait Order: 'static {
    /// Appends bytes that sort as the value does, and are no prefix of another's. They are stored.
    #[doc(hidden)]
    fn encode_order(&self, out: &mut Vec<u8>);

    /// Names that encoding.
    #[doc(hidden)]
    fn order_shape() -> String;
}

macro_rules! ordered_as_keys {
    ($($key:ty),*) => {$(
        impl Order for $key {
            fn encode_order(&self, out: &mut Vec<u8>) {
                self.encode(out);
            }
            fn order_shape() -> String {
                Self::shape()
            }
        }
    )*};
}

ordered_as_keys!(u8, u16, u32, u64, u128, i8, i16, i32, i64, i128);
ordered_as_keys!((), bool, char, Text, String, Bytes, Vec<u8>);

impl Order for usize {
    fn encode_order(&self, out: &mut Vec<u8>) {
        (*self as u64).encode(out);
    }
    fn order_shape() -> String {
        u64::shape()
    }
}

impl Order for f64 {
    fn encode_order(&self, out: &mut Vec<u8>) {
        // Adding zero makes both zeros one.
        let bits = if self.is_nan() { u64::MAX >> 1 } else { (self + 0.0).to_bits() };
        (if bits >> 63 == 1 { !bits } else { bits | 1 << 63 }).encode(out);
    }
    fn order_shape() -> String {
        "float".into()
    }
}

impl Order for f32 {
    fn encode_order(&self, out: &mut Vec<u8>) {
        f64::from(*self).encode_order(out);
    }
    fn order_shape() -> String {
        f64::order_shape()
    }
}

impl<O: Order> Order for Option<O> {
    fn encode_order(&self, out: &mut Vec<u8>) {
        self.is_some().encode(out);
        self.iter().for_each(|value| value.encode_order(out));
    }
    fn order_shape() -> String {
        format!("{}?", O::order_shape())
    }
}

impl<O: Order> Order for Reverse<O> {
    fn encode_order(&self, out: &mut Vec<u8>) {
        let start = out.len();
        self.0.encode_order(out);
        out[start..].iter_mut().for_each(|byte| *byte = !*byte);
    }
    fn order_shape() -> String {
        format!("-{}", O::order_shape())
    }
}

macro_rules! ordered_tuples {
    ($(($($part:ident $index:tt),*))*) => {$(
        impl<$($part: Order),*> Order for ($($part,)*) {
            fn encode_order(&self, out: &mut Vec<u8>) {
                $(self.$index.encode_order(out);)*
            }
            fn order_shape() -> String {
                format!("({})", [$($part::order_shape()),*].join(", "))
            }
        }
    )*};
}

ordered_tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(value: &impl Order) -> Vec<u8> {
        let mut out = Vec::new();
        value.encode_order(&mut out);
        out
    }

    #[test]
    fn floats_sort_by_value_with_nan_last() {
        let rising = [f64::NEG_INFINITY, -2.5, -1e-300, 0.0, 1e-300, 7.0, f64::INFINITY, f64::NAN];
        assert!(rising.map(|it| encoded(&it)).is_sorted_by(|a, b| a < b));
        assert_eq!(encoded(&-0.0), encoded(&0.0));
        assert_eq!(encoded(&-f64::NAN), encoded(&f32::NAN));
        assert_eq!(encoded(&1.0), [0xbf, 0xf0, 0, 0, 0, 0, 0, 0]);
    }

    #[test]
    fn reversed_parts_sort_as_in_rust() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut sample = || {
            let bytes = Vec::from_iter((0..rng.usize(..3)).map(|_| rng.u8(..3)));
            (Reverse(bytes), rng.bool().then(|| Reverse(rng.i8(-1..2))), rng.u8(..2))
        };
        for _ in 0..5000 {
            let (a, b) = (sample(), sample());
            assert_eq!(encoded(&a).cmp(&encoded(&b)), a.cmp(&b), "{a:?} {b:?}");
        }
    }
}
