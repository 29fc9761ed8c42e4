//! Choosing among objectives by how probable each makes the stored weights.

use super::weighted::Fit;
use super::{Estimate, Noise, Objective, Range};
use crate::Real;

/// One account of how a model was trained.
#[derive(Clone, Copy, Debug)]
pub struct Account {
    /// The objective. Several accounts share one, and differ in intercept, row weights or noise.
    pub objective: Objective,
    /// Its fit, with the account's prior counted in the evidence.
    pub fit: Fit,
}

/// Accounts with their posterior probabilities.
#[derive(Clone, Copy, Debug)]
pub struct Ranking<'a> {
    accounts: &'a [Account],
    best: usize,
    total: f64,
}

/// An account this probable widens the interval.
const PLAUSIBLE: f64 = 0.02;

impl<'a> Ranking<'a> {
    /// `None` if no account has finite evidence.
    pub fn new(accounts: &'a [Account]) -> Option<Self> {
        let finite = (0..accounts.len()).filter(|&index| accounts[index].fit.evidence.is_finite());
        let best = finite.max_by(|&a, &b| accounts[a].fit.evidence.total_cmp(&accounts[b].fit.evidence))?;
        let mut ranking = Self { accounts, best, total: 1.0 };
        ranking.total = ranking.probability(|_| true);
        Some(ranking)
    }

    /// The index of the most probable account.
    pub fn best(&self) -> usize {
        self.best
    }

    /// The most probable account.
    pub fn best_account(&self) -> &'a Account {
        &self.accounts[self.best]
    }

    /// The probability that the true account is one of those for which `holds` is true.
    pub fn probability(&self, holds: impl Fn(&Account) -> bool) -> f64 {
        self.accounts.iter().filter(|account| holds(account)).map(|account| self.weight(account)).sum()
    }

    /// The probability that these are not the rows that trained the model, or that training stopped far too early.
    pub fn other_rows_probability(&self) -> f64 {
        self.probability(|account| account.fit.noise == Noise::OtherRows)
    }

    /// The accounts that the evidence does not rule out, with their indices.
    pub fn plausible(&self) -> impl Iterator<Item = (usize, &'a Account)> {
        self.accounts.iter().enumerate().filter(|(_, account)| self.weight(account) >= PLAUSIBLE)
    }

    /// A quantity under the best account, with an interval that holds under every plausible one of its objective.
    pub fn range(&self, quantity: impl Fn(&Estimate) -> Range) -> Range {
        let best = self.best_account();
        let rivals = self.plausible().map(|(_, account)| account).filter(|account| account.objective == best.objective);
        rivals.fold(quantity(&best.fit.estimate), |range, account| range.covering(quantity(&account.fit.estimate)))
    }

    fn weight(&self, account: &Account) -> f64 {
        let behind = account.fit.evidence - self.best_account().fit.evidence;
        if behind.is_finite() { Real::exp(behind) / self.total } else { 0.0 }
    }
}
