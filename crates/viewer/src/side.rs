//! One of the recordings that stand side by side, with whichever of its ranks the page has chosen.

use std::sync::{Arc, Mutex};

use crate::request::{Refusal, Request, numbers};
use crate::source::Source;
use crate::subject::Subject;
use crate::threads::lock;

const MOST_RANKS: usize = 128;
/// For so many browser tabs, besides the first ranks.
const KEPT_CHOICES: usize = 2;

pub(crate) struct Side {
    pub(crate) first: Arc<Subject>,
    /// The latest last.
    others: Mutex<Vec<(Vec<u32>, Arc<Subject>)>>,
}

impl Side {
    pub(crate) fn of(source: Source) -> Self {
        Self { first: Subject::new(source).with_cache().into(), others: Mutex::default() }
    }

    pub(crate) fn chosen_by(&self, request: &Request) -> Result<Arc<Subject>, Refusal> {
        let Some((job, list)) = self.first.source.job.as_ref().zip(request.text("ranks")) else {
            return Ok(self.first.clone());
        };
        let ranks = numbers(list, job.ranks as usize).filter(|ranks| (1..=MOST_RANKS).contains(&ranks.len()));
        let refusal =
            || format!("Choose at most {MOST_RANKS} of the ranks 0 to {}, as in 0-7,40.", job.ranks - 1);
        let ranks = Vec::from_iter(ranks.ok_or_else(refusal)?.into_iter().map(|rank| rank as u32));
        let mut others = lock(&self.others);
        let subject = match others.iter().position(|(known, _)| *known == ranks) {
            Some(place) => others.remove(place).1,
            None => Subject::new((job.open_ranks)(&ranks)?).into(),
        };
        others.push((ranks, subject.clone()));
        if others.len() > KEPT_CHOICES {
            others.remove(0);
        }
        Ok(subject)
    }
}
