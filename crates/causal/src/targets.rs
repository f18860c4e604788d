//! Chooses from a profile what to experiment on, and says which addresses and lines each choice has.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;

use lanescope_analysis::{CodeKind, Function};
use lanescope_model::experiment::{Claim, Site};
use lanescope_model::instrumentation::matches_function;
use lanescope_model::rows::{self, Frame, FrameKind, Sample};
use lanescope_model::{Catalog, StackId};
use lanescope_store::{Query, Recording};
use lanescope_symbols::{Location, Module, from_hex};
use regex_lite::Regex;
use rustc_hash::FxHashMap;
use serde::Serialize;

/// Unless it is named, less of the CPU time than this is not worth the runs.
const LEAST_SHARE: f64 = 0.02;

pub struct Scope {
    pub by_line: bool,
    /// These, with all that they call. Without it, the user's own code with the libraries that it calls.
    pub functions: Option<Regex>,
    pub most: usize,
    /// Earlier samples do not count.
    pub from_ns: Option<i64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Target {
    pub name: String,
    /// Of a function, its hottest line.
    pub file: Option<String>,
    pub line: Option<i64>,
    pub cpu_share: f64,
}

/// A frame of a stack, or one of those at an address.
#[derive(Clone, Copy)]
struct Spot<'a> {
    function: &'a str,
    file: &'a str,
    line: Option<i64>,
    module: &'a str,
    is_python: bool,
}

/// A function by its name and its library or Python file, and perhaps a line of it.
type Key<'a> = (&'a str, &'a str, Option<(&'a str, i64)>);

/// Whose code is the user's. The first that has any samples is taken.
#[derive(Clone, Copy, PartialEq)]
enum Ownership {
    WithLines,
    NotInstalled,
    All,
}

#[derive(Clone, Copy)]
struct Rule<'a> {
    scope: &'a Scope,
    ownership: Ownership,
}

impl<'a> Spot<'a> {
    fn of(frame: &Frame, catalog: &'a Catalog) -> Option<Self> {
        let [function, file, module] =
            [frame.function, frame.file, frame.module].map(|name| catalog.name(name));
        let is_python = frame.kind == FrameKind::Python;
        (is_python || frame.kind == FrameKind::Native).then_some(Self {
            function,
            file,
            line: frame.line,
            module,
            is_python,
        })
    }

    fn path(&self) -> &'a str {
        if self.is_python { self.file } else { self.module }
    }
}

impl Rule<'_> {
    fn takes(&self, spot: &Spot) -> bool {
        if let Some(pattern) = &self.scope.functions {
            return matches_function(pattern, spot.function);
        }
        let file =
            if spot.file.is_empty() && self.ownership == Ownership::NotInstalled { "?" } else { spot.file };
        let kind = if spot.is_python { CodeKind::Python } else { CodeKind::Native };
        self.ownership == Ownership::All
            || Function { name: spot.function.into(), kind, file, module: spot.module }.is_users()
    }

    /// Those of `spots`, from the innermost, that a sample there belongs to.
    fn owners<'s>(&self, spots: impl Iterator<Item = Spot<'s>>) -> impl Iterator<Item = Spot<'s>> {
        spots.filter(|spot| self.takes(spot)).take(if self.scope.functions.is_some() {
            usize::MAX
        } else {
            1
        })
    }

    fn key<'s>(&self, spot: &Spot<'s>) -> Option<Key<'s>> {
        let line = if self.scope.by_line { Some((spot.file, spot.line?)) } else { None };
        Some((spot.function, spot.path(), line))
    }

    fn claim<'s>(&self, spots: impl Iterator<Item = Spot<'s>>, keys: &[Key]) -> Claim {
        self.owners(spots).fold(Claim::default(), |claim, spot| {
            let bit = keys.iter().position(|key| Some(*key) == self.key(&spot)).map_or(0, |at| 1 << at);
            Claim { targets: claim.targets | bit, is_final: self.scope.functions.is_none() }
        })
    }
}

/// When the first range with such a label began.
pub fn first_visit_ns(profile: &Recording, progress: &Regex) -> Option<i64> {
    let (mut verdicts, mut first_ns) = (FxHashMap::default(), None::<i64>);
    profile.for_each(&Query::columns(&["name", "start_ns"]), |range: rows::Range| {
        if *verdicts
            .entry(range.name)
            .or_insert_with(|| progress.is_match(profile.catalog().name(range.name)))
        {
            first_ns = Some(first_ns.map_or(range.start_ns, |ns| ns.min(range.start_ns)));
        }
    });
    first_ns
}

/// The targets with the most CPU time first, and their sites in the order that a process needs.
pub fn choose(profile: &Recording, scope: &Scope) -> (Vec<Target>, Vec<Site>) {
    let (catalog, mut weights) = (profile.catalog(), FxHashMap::<StackId, i64>::default());
    let query =
        Query { window: scope.from_ns.map(|ns| ns..i64::MAX), ..Query::columns(&["stack", "weight_ns"]) };
    profile.for_each(&query, |it: Sample| *weights.entry(it.stack).or_default() += it.weight_ns);
    let spots = |stack| catalog.frames(stack).filter_map(|frame| Spot::of(&frame, catalog));
    let rules = [Ownership::WithLines, Ownership::NotInstalled].map(|ownership| Rule { scope, ownership });
    let has_samples = |rule: &Rule| weights.keys().any(|&stack| spots(stack).any(|spot| rule.takes(&spot)));
    let rule = rules.into_iter().find(has_samples).unwrap_or(Rule { scope, ownership: Ownership::All });

    let mut times = BTreeMap::<Key, BTreeMap<(&str, Option<i64>), i64>>::new();
    for (&stack, &ns) in &weights {
        let mut seen = BTreeSet::new();
        for spot in rule.owners(spots(stack)) {
            if let Some(key) = rule.key(&spot).filter(|&key| seen.insert(key)) {
                *times.entry(key).or_default().entry((spot.file, spot.line)).or_default() += ns;
            }
        }
    }
    let all_ns = weights.values().sum::<i64>() as f64;
    let mut ranked =
        Vec::from_iter(times.iter().map(|(key, lines)| (*key, lines, lines.values().sum::<i64>())));
    ranked.retain(|&(.., ns)| scope.functions.is_some() || ns as f64 >= LEAST_SHARE * all_ns);
    ranked.sort_by_key(|&(.., ns)| Reverse(ns));
    ranked.truncate(scope.most);
    let targets = ranked.iter().map(|(key, lines, ns)| {
        let (file, line) =
            lines.iter().max_by_key(|(_, ns)| **ns).map(|(place, _)| *place).unwrap_or_default();
        Target {
            name: key.0.into(),
            file: (!file.is_empty()).then(|| file.into()),
            line,
            cpu_share: *ns as f64 / all_ns,
        }
    });
    let keys = Vec::from_iter(ranked.iter().map(|it| it.0));
    (targets.collect(), sites(catalog, rule, &keys))
}

/// Only the functions that the profile has are looked at. Others have too few samples to matter.
fn sites(catalog: &Catalog, rule: Rule, keys: &[Key]) -> Vec<Site> {
    let (mut addresses, mut python) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
    for frame in catalog.all::<Frame>() {
        match Spot::of(&frame, catalog).filter(|spot| rule.takes(spot)) {
            Some(spot) if spot.is_python => _ = python.insert((spot.file, spot.function), spot),
            Some(spot) => {
                let has_target = keys.iter().any(|key| (key.0, key.1) == (spot.function, spot.module));
                let list = addresses.entry((spot.module, catalog.name(frame.build_id))).or_default();
                list.extend(frame.address.map(|address| (address as u64, has_target)));
            }
            None => {}
        }
    }
    let mut sites = Vec::new();
    for ((path, build_id), addresses) in addresses {
        let Ok(module) = Module::open(Path::new(path), &from_hex(build_id)) else { continue };
        let mut functions = BTreeMap::<_, bool>::new();
        for (address, has_target) in addresses {
            let Range { start, end } = module.function_at(address).unwrap_or(address..address + 1);
            *functions.entry((start, end)).or_default() |= has_target;
        }
        let claim_at = |address| {
            let locations = module.resolve(address);
            rule.claim(locations.iter().map(|it| native_spot(it, path)), keys)
        };
        for ((start, end), has_target) in functions {
            match has_target {
                true => (start..end).for_each(|at| add(&mut sites, (path, ""), at..at + 1, claim_at(at))),
                false => add(
                    &mut sites,
                    (path, ""),
                    start..end,
                    Claim { targets: 0, is_final: rule.scope.functions.is_none() },
                ),
            }
        }
    }
    for (name, spot) in python {
        let lines = keys.iter().filter(|key| (key.1, key.0) == name).filter_map(|key| Some(key.2?.1 as u64));
        let bounds =
            Vec::from_iter(BTreeSet::from_iter(lines.flat_map(|line| [line, line + 1]).chain([0, u64::MAX])));
        for span in bounds.windows(2) {
            let spot = Spot { line: Some(span[0] as i64), ..spot };
            add(&mut sites, name, span[0]..span[1], rule.claim(std::iter::once(spot), keys));
        }
    }
    sites.sort_by(|a, b| (&a.path, &a.function, a.span.start).cmp(&(&b.path, &b.function, b.span.start)));
    sites
}

fn native_spot<'a>(location: &'a Location, module: &'a str) -> Spot<'a> {
    let (file, line) = (location.file.as_deref().unwrap_or_default(), location.line.map(i64::from));
    Spot { function: &location.function, file, line, module, is_python: false }
}

fn add(sites: &mut Vec<Site>, (path, function): (&str, &str), span: Range<u64>, claim: Claim) {
    let goes_on = |last: &&mut Site| {
        (&*last.path, &*last.function, last.span.end, last.claim) == (path, function, span.start, claim)
    };
    match sites.last_mut().filter(goes_on) {
        Some(last) => last.span.end = span.end,
        None => sites.push(Site { path: path.into(), function: function.into(), span, claim }),
    }
}
