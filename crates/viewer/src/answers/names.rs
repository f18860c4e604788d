//! What events are called.

use std::borrow::Cow;

use lanescope_model::rows::Instruction;
use lanescope_model::{Catalog, NULL, NameId, StackId, Table};
use lanescope_words::names::{fit, short_function, short_kernel};
use rustc_hash::FxHashMap;

use crate::timeline::{KINDS, Piece};

pub(super) const SHORT: usize = 72;

pub(super) fn full<'a>(piece: &Piece, catalog: &'a Catalog) -> Cow<'a, str> {
    let kind = &KINDS[usize::from(piece.kind)];
    let name = match kind.named_by {
        _ if piece.name == NULL => NameId::NONE,
        "stack" => catalog.frames(StackId(piece.name)).next().unwrap_or_default().function,
        "instruction" => catalog.get::<Instruction>(piece.name).unwrap_or_default().text,
        _ => NameId(piece.name),
    };
    match (catalog.name(name), kind.table) {
        ("", _) => kind.label.into(),
        (name, Table::Unfinished) => format!("no times: {name}").into(),
        (name, _) => name.into(),
    }
}

pub(super) fn short(piece: &Piece, catalog: &Catalog) -> String {
    let shorten = match KINDS[usize::from(piece.kind)].table {
        Table::Kernels | Table::Waves => short_kernel,
        Table::Calls | Table::Samples => short_function,
        _ => fit,
    };
    shorten(&full(piece, catalog), SHORT)
}

/// Texts that an answer lists once, and refers to by their place.
pub(super) struct Numbered<K, T> {
    pub(super) list: Vec<T>,
    places: FxHashMap<K, usize>,
}

impl<K: Eq + std::hash::Hash, T> Numbered<K, T> {
    pub(super) fn new() -> Self {
        Self { list: Vec::new(), places: FxHashMap::default() }
    }

    pub(super) fn place(&mut self, key: K, make: impl FnOnce() -> T) -> usize {
        *self.places.entry(key).or_insert_with(|| {
            self.list.push(make());
            self.list.len() - 1
        })
    }
}
