//! Encodes a value as its differences from a similar one, for [`Packed`](crate::Packed).
//!
//! The bytes never leave the master's memory, so they have no version, and reading trusts them.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use drupe_wire::{assignment, upgrade};
use smallvec::SmallVec;
use smol_str::SmolStr;

/// With no `base`, the whole value is encoded.
pub trait Diff: Clone {
    /// Appends the differences, and returns whether there were any. If not, it appends nothing.
    fn diff(&self, base: Option<&Self>, out: &mut Vec<u8>) -> bool;

    /// Reads what [`Self::diff`] has appended for the same `base`.
    fn patch(base: Option<&Self>, input: &mut &[u8]) -> Self;
}

fn put_number(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number.to_le_bytes()[0] | 0x80);
        number >>= 7;
    }
    out.push(number.to_le_bytes()[0]);
}

fn take_number(input: &mut &[u8]) -> u64 {
    let length = input.iter().take_while(|byte| **byte >= 0x80).count() + 1;
    take_bytes(length, input).iter().rfold(0, |number, byte| number << 7 | u64::from(byte & 0x7f))
}

fn put_size(size: usize, out: &mut Vec<u8>) {
    put_number(size as u64, out);
}

fn take_size(input: &mut &[u8]) -> usize {
    take_number(input).try_into().expect("it was written from a usize")
}

fn take_bytes<'a>(length: usize, input: &mut &'a [u8]) -> &'a [u8] {
    input.split_off(..length).expect("the diff is whole")
}

/// Writes the fields of a struct, or the items of a list. Each one that differs follows the number
/// of equal ones before it, plus one. A zero ends them.
pub struct PartsWriter<'a> {
    out: &'a mut Vec<u8>,
    start: usize,
    skipped: usize,
    has_differences: bool,
}

impl<'a> PartsWriter<'a> {
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        Self { start: out.len(), out, skipped: 0, has_differences: false }
    }

    #[inline]
    pub fn part<T: Diff>(&mut self, value: &T, base: Option<&T>) {
        let before = self.out.len();
        put_size(self.skipped + 1, self.out);
        if value.diff(base, self.out) {
            (self.skipped, self.has_differences) = (0, true);
        } else {
            self.out.truncate(before);
            self.skipped += 1;
        }
    }

    /// `is_needed` makes it write the end even if no part differs.
    pub fn finish(self, is_needed: bool) -> bool {
        if self.has_differences || is_needed {
            self.out.push(0);
        } else {
            self.out.truncate(self.start);
        }
        self.has_differences || is_needed
    }
}

/// Reads what a [`PartsWriter`] has written.
pub struct PartsReader<'a, 'b> {
    input: &'a mut &'b [u8],
    /// Which of the coming parts is the next to differ, from 1. It is zero if none does.
    next: usize,
}

impl<'a, 'b> PartsReader<'a, 'b> {
    pub fn new(input: &'a mut &'b [u8]) -> Self {
        Self { next: take_size(input), input }
    }

    #[inline]
    pub fn part<T: Diff>(&mut self, base: Option<&T>) -> T {
        if let Some(base) = base.filter(|_| self.next != 1) {
            self.next = self.next.saturating_sub(1);
            return base.clone();
        }
        let value = T::patch(base, self.input);
        self.next = take_size(self.input);
        value
    }
}

/// Implements [`Diff`] for types that are rarely set, by writing them whole in CBOR.
macro_rules! diff_as_cbor {
    ($($name:ty),*) => {$(
        impl $crate::schema::diff::Diff for $name {
            #[inline]
            fn diff(&self, base: Option<&Self>, out: &mut Vec<u8>) -> bool {
                let differs = base != Some(self);
                if differs {
                    $crate::schema::diff::put_cbor(self, out);
                }
                differs
            }

            #[inline]
            fn patch(_: Option<&Self>, input: &mut &[u8]) -> Self {
                $crate::schema::diff::take_cbor(input)
            }
        }
    )*};
}
pub(crate) use diff_as_cbor;

pub(crate) fn put_cbor(value: &impl serde::Serialize, out: &mut Vec<u8>) {
    let bytes = drupe_wire::encode(value);
    put_size(bytes.len(), out);
    out.extend_from_slice(&bytes);
}

pub(crate) fn take_cbor<T: serde::de::DeserializeOwned>(input: &mut &[u8]) -> T {
    drupe_wire::decode(take_bytes(take_size(input), input)).expect("it reads what it wrote")
}

diff_as_cbor!(serde_json::Value, assignment::Network, drupe_wire::network::Ipv4Net, upgrade::Order);

/// A number is written as the bits in which it differs, which are few for times that are close.
macro_rules! diff_as_bits {
    ($($name:ty: $to_bits:expr, $from_bits:expr;)*) => {$(
        impl Diff for $name {
            #[inline]
            fn diff(&self, base: Option<&Self>, out: &mut Vec<u8>) -> bool {
                let (differs, bits): (_, fn(Self) -> u64) = (base != Some(self), $to_bits);
                if differs {
                    put_number(bits(*self) ^ base.copied().map_or(0, bits), out);
                }
                differs
            }

            fn patch(base: Option<&Self>, input: &mut &[u8]) -> Self {
                let (bits, value): (fn(Self) -> u64, fn(u64) -> Option<Self>) = ($to_bits, $from_bits);
                value(take_number(input) ^ base.copied().map_or(0, bits)).expect("it reads what it wrote")
            }
        }
    )*};
}

diff_as_bits! {
    bool: u64::from, |bits| Some(bits != 0);
    u8: u64::from, |bits| bits.try_into().ok();
    u16: u64::from, |bits| bits.try_into().ok();
    u32: u64::from, |bits| bits.try_into().ok();
    u64: |it| it, Some;
    i32: |it| it.cast_unsigned().into(), |bits| bits.try_into().ok().map(u32::cast_signed);
    i64: i64::cast_unsigned, |bits| Some(bits.cast_signed());
    Ipv4Addr: |it| it.to_bits().into(), |bits| bits.try_into().ok().map(Self::from_bits);
}

const HEX_DIGITS: &[u8; 16] = b"0123456789abcdef";
/// Ids and hashes are most of what differs, so this many hex digits are kept two to a byte.
const MIN_HEX: usize = 16;

/// Writes the lengths of the start and the end that the texts have in common, and what lies between.
fn diff_text(text: &str, base: Option<&str>, out: &mut Vec<u8>) -> bool {
    // This avoids `memcmp`, which is very slow on the dangling pointer of an empty string.
    if base.is_some_and(|base| base.len() == text.len() && (text.is_empty() || base == text)) {
        return false;
    }
    let (text, base) = (text.as_bytes(), base.unwrap_or_default().as_bytes());
    let start = text.iter().zip(base).take_while(|(a, b)| a == b).count();
    let ends = text[start..].iter().rev().zip(base[start..].iter().rev());
    let end = ends.take_while(|(a, b)| a == b).count();
    let middle = &text[start..text.len() - end];
    let is_hex =
        middle.len() >= MIN_HEX && middle.iter().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
    [start, end, middle.len() * 2 + usize::from(is_hex)]
        .into_iter()
        .for_each(|size| put_size(size, out));
    if is_hex {
        let value = |digit: &u8| (digit & 0xf) + 9 * (digit >> 6);
        out.extend(
            middle.chunks(2).map(|pair| value(&pair[0]) << 4 | pair.get(1).map_or(0, value)),
        );
    } else {
        out.extend_from_slice(middle);
    }
    true
}

fn patch_text<T: for<'a> From<&'a str>>(base: Option<&str>, input: &mut &[u8]) -> T {
    let base = base.unwrap_or_default().as_bytes();
    let [start, end, middle] = [(); 3].map(|()| take_size(input));
    let (length, is_hex) = (middle / 2, middle % 2 == 1);
    let mut text = SmallVec::<[u8; 160]>::from_slice(&base[..start]);
    if is_hex {
        let values =
            take_bytes(length.div_ceil(2), input).iter().flat_map(|it| [it >> 4, it & 0xf]);
        text.extend(values.take(length).map(|value| HEX_DIGITS[usize::from(value)]));
    } else {
        text.extend_from_slice(take_bytes(length, input));
    }
    text.extend_from_slice(&base[base.len() - end..]);
    str::from_utf8(&text).expect("it was written from a string").into()
}

macro_rules! diff_as_text {
    ($($name:ty),*) => {$(
        impl Diff for $name {
            #[inline]
            fn diff(&self, base: Option<&Self>, out: &mut Vec<u8>) -> bool {
                diff_text(self, base.map(|it| &**it), out)
            }

            fn patch(base: Option<&Self>, input: &mut &[u8]) -> Self {
                patch_text(base.map(|it| &**it), input)
            }
        }
    )*};
}

diff_as_text!(String, Box<str>, SmolStr);

/// Implements [`Diff`] for a struct with these fields.
#[doc(hidden)]
#[macro_export]
macro_rules! diff_fields {
    ($name:ident $(<$item:ident>)?: $($field:tt),*) => {
        impl $(<$item: $crate::schema::diff::Diff>)? $crate::schema::diff::Diff for $name $(<$item>)? {
            #[inline]
            #[allow(unused_mut, reason = "a struct may have no fields")]
            fn diff(&self, base: Option<&Self>, out: &mut Vec<u8>) -> bool {
                let mut parts = $crate::schema::diff::PartsWriter::new(out);
                $(parts.part(&self.$field, base.map(|it| &it.$field));)*
                parts.finish(base.is_none())
            }

            #[inline]
            #[allow(unused_mut, unused_variables, reason = "a struct may have no fields")]
            fn patch(base: Option<&Self>, input: &mut &[u8]) -> Self {
                let mut parts = $crate::schema::diff::PartsReader::new(input);
                Self { $($field: parts.part(base.map(|it| &it.$field))),* }
            }
        }
    };
}

impl<A: Diff, B: Diff> Diff for (A, B) {
    fn diff(&self, base: Option<&Self>, out: &mut Vec<u8>) -> bool {
        let mut parts = PartsWriter::new(out);
        parts.part(&self.0, base.map(|it| &it.0));
        parts.part(&self.1, base.map(|it| &it.1));
        parts.finish(false)
    }

    fn patch(base: Option<&Self>, input: &mut &[u8]) -> Self {
        let mut parts = PartsReader::new(input);
        (parts.part(base.map(|it| &it.0)), parts.part(base.map(|it| &it.1)))
    }
}

/// Writes the length of a list, and then its parts. Returns whether it differs.
#[inline]
fn diff_list(
    length: usize,
    base_length: Option<usize>,
    out: &mut Vec<u8>,
    write: impl FnOnce(&mut PartsWriter),
) -> bool {
    if length == 0 && base_length == Some(0) {
        return false;
    }
    let mut parts = PartsWriter::new(out);
    put_size(length, parts.out);
    write(&mut parts);
    parts.finish(base_length != Some(length))
}

impl<T: Diff> Diff for Vec<T> {
    #[inline]
    fn diff(&self, base: Option<&Self>, out: &mut Vec<u8>) -> bool {
        diff_list(self.len(), base.map(Vec::len), out, |parts| {
            let mut bases = base.into_iter().flatten();
            self.iter().for_each(|item| parts.part(item, bases.next()));
        })
    }

    fn patch(base: Option<&Self>, input: &mut &[u8]) -> Self {
        let (length, mut bases) = (take_size(input), base.into_iter().flatten());
        let mut parts = PartsReader::new(input);
        (0..length).map(|_| parts.part(bases.next())).collect()
    }
}

impl<T: Diff> Diff for BTreeMap<String, T> {
    #[inline]
    fn diff(&self, base: Option<&Self>, out: &mut Vec<u8>) -> bool {
        diff_list(self.len(), base.map(BTreeMap::len), out, |parts| {
            for ((key, value), (base_key, base_value)) in self.iter().zip(entries(base)) {
                parts.part(key, base_key);
                parts.part(value, base_value);
            }
        })
    }

    fn patch(base: Option<&Self>, input: &mut &[u8]) -> Self {
        let bases = entries(base).take(take_size(input));
        let mut parts = PartsReader::new(input);
        bases.map(|(key, value)| (parts.part(key), parts.part(value))).collect()
    }
}

/// Returns the map's entries, and then empty ones without end.
fn entries<T>(
    map: Option<&BTreeMap<String, T>>,
) -> impl Iterator<Item = (Option<&String>, Option<&T>)> {
    let mut own = map.into_iter().flatten();
    std::iter::repeat_with(move || own.next().unzip())
}

impl<T: Diff> Diff for Option<T> {
    #[inline]
    fn diff(&self, base: Option<&Self>, out: &mut Vec<u8>) -> bool {
        if let (None, Some(None)) = (self, base) {
            return false;
        }
        out.push(self.is_some().into());
        let differs = self.as_ref().is_none_or(|it| it.diff(base.and_then(Option::as_ref), out));
        if !differs {
            out.pop();
        }
        differs
    }

    fn patch(base: Option<&Self>, input: &mut &[u8]) -> Self {
        (take_number(input) != 0).then(|| T::patch(base.and_then(Option::as_ref), input))
    }
}

impl<T: Diff> Diff for Box<T> {
    fn diff(&self, base: Option<&Self>, out: &mut Vec<u8>) -> bool {
        T::diff(self, base.map(|it| &**it), out)
    }

    fn patch(base: Option<&Self>, input: &mut &[u8]) -> Self {
        T::patch(base.map(|it| &**it), input).into()
    }
}

impl<T: Diff> Diff for Arc<T> {
    #[inline]
    fn diff(&self, base: Option<&Self>, out: &mut Vec<u8>) -> bool {
        !base.is_some_and(|base| Self::ptr_eq(self, base))
            && T::diff(self, base.map(|it| &**it), out)
    }

    fn patch(base: Option<&Self>, input: &mut &[u8]) -> Self {
        T::patch(base.map(|it| &**it), input).into()
    }
}
