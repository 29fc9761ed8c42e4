//! The membership check: what it may ask, and its file of each record's scores.

use std::path::Path;

use anyhow::{Result, anyhow};
use weightspill_audit::hyperparameters::Recovered;
use weightspill_audit::membership::{self, Answers, Error, Request, Shadowing};
use weightspill_audit::{Details, Finding};
use weightspill_formats::write_csv;
use weightspill_model::{Cell, Dataset, Model};

use super::one::Audited;
use crate::data::Scored;
use crate::victim::Victim;

impl Audited<'_> {
    pub(super) fn membership(
        &self,
        model: Result<&Model, &str>,
        sets: [Option<&Scored>; 2],
        victim: Option<&mut Victim>,
        recovered: Option<&Recovered>,
    ) -> Result<Finding> {
        const NO_VERDICT: &str = "This says nothing of whether members can be told.";
        let (arguments, lines) = (self.arguments, self.policy.membership_lines());
        let (model, train, holdout) = match (model, sets) {
            (Err(reason), _) => return Ok(membership::not_run(reason, NO_VERDICT, lines)),
            (Ok(model), _) if !model.can_run() => {
                return Ok(membership::not_run("its kernel has no gamma", NO_VERDICT, lines));
            }
            (Ok(model), [Some(train), Some(holdout)]) => (model, train, holdout),
            _ => {
                let advice = "Give --train and --holdout, from one source.";
                return Ok(membership::not_run(
                    "it needs rows that trained the model, and rows that did not",
                    advice,
                    lines,
                ));
            }
        };
        let (axes, workplace) = (arguments.shape.axes(model)?, arguments.shards.open());
        let upbringing = arguments.shadows.read(model, &axes, &arguments.data, &train.data)?;
        let shadowing = arguments.shadows.shadows.map(|count| Shadowing {
            count: count.into(),
            regimen: upbringing.regimen.as_ref(),
            recovered,
            tuning: None,
            shards: workplace.shards(None),
            backend: self.backend,
        });
        let (sets, reference) = ([train.training(), holdout.training()], upbringing.reference.as_ref());
        let request = Request { model, axes: &axes, sets, reference, shadowing, lines, seed: self.seed };
        let mut failure = None;
        let found = match victim.filter(|_| arguments.subject.is_asked()) {
            Some(victim) => {
                let mut ask = |rows: &Dataset| {
                    victim.answers(rows).unwrap_or_else(|error| Err(failure.insert(error).to_string()))
                };
                membership::check(&request, Answers::Asked(&mut ask, self.is_file))
            }
            None => membership::check(&request, if arguments.scores { Answers::Given } else { Answers::File }),
        };
        match found {
            // One query a record is all that an attacker needs, so a limit on them is no protection.
            Err(Error::Asking(reason)) if failure.is_none() && self.is_file && arguments.subject.is_asked() => {
                let mut finding =
                    membership::check(&request, Answers::File).map_err(|error| anyhow!("{}: {error}", self.name))?;
                finding.notes.push(format!("The file's own outputs stand for the device's: {reason}."));
                Ok(finding)
            }
            Err(Error::Asking(reason)) if failure.is_none() => Ok(membership::not_run(&reason, NO_VERDICT, lines)),
            found => found.map_err(|error| anyhow!("{}: {error}", self.name)),
        }
    }
}

/// One line a record: its set, its row there from 1, and each attack's score.
pub fn write(path: &Path, inputs: &[&Path], findings: &[Finding]) -> Result<()> {
    let of_finding =
        |finding| if let &Finding { details: Details::Membership(ref own), .. } = finding { Some(own) } else { None };
    let details = findings.iter().find_map(of_finding).filter(|details| !details.attacks.is_empty());
    let details = details
        .ok_or_else(|| anyhow!("--records: the membership check scored no record; it needs --train and --holdout"))?;
    let header =
        ["set", "row"].into_iter().chain(details.attacks.iter().map(|attack| attack.name.as_str())).map(Cell::Text);
    let rows = ["train", "holdout"]
        .into_iter()
        .zip(&details.rows)
        .flat_map(|(set, rows)| rows.iter().map(move |row| (set, row)));
    let line = |(record, (set, &row)): (usize, (&'static str, &usize))| {
        let scores = details.attacks.iter().map(|attack| Cell::Number(attack.scores[record]));
        [Cell::Text(set), Cell::Number((row + 1) as f64)].into_iter().chain(scores).collect()
    };
    Ok(write_csv(path, inputs, [header.collect()].into_iter().chain(rows.enumerate().map(line)))?)
}
