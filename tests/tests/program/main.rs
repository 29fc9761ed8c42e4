//! End-to-end tests. Run them with the whole workspace's, which builds the program that they start.

mod bad_input;
mod boards;
mod corpus;
mod damage;
mod defences;
mod disclosure;
mod distillation;
mod extraction;
mod firmware;
mod gate;
mod gradients;
mod hardening;
mod harness;
mod membership;
mod network_data;
mod networks;
mod poisoning;
mod reconstruction;
mod recovery;
mod saved_tables;
mod training;
mod verdicts;
mod wire;
