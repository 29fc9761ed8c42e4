//! Shadow models: trained as the target was, each on its own part of the records.

use weightspill_learn::shards::Shards;
use weightspill_learn::train::{Examples, Job, Loss, Normalise, Scaling, Settings, Start};
use weightspill_learn::{Backend, Error, Key, Result, run_rows};
use weightspill_model::checkpoint::{Checkpoint, Forgetful};
use weightspill_model::graph::{Graph, Op};
use weightspill_model::{Dataset, Model};
use weightspill_solve::{Faer, Sample, Trainer};

use super::pool::Pool;
use super::signals::by_class;
use super::{Records, Signal};
use crate::hyperparameters::Recovered;

/// Each record needs two shadows that saw it, and two that did not.
pub const LEAST_SHADOWS: usize = 4;
/// The multiplications that one shadow may take, unless a recipe says.
const MOST_WORK: f64 = 1e12;
const MOST_EPOCHS: u64 = 1024;
/// Where the store notes what its shadows were last made from.
const LAST_USE: &str = "last-shadows";

/// How a network was trained.
#[derive(Clone)]
pub struct Regimen {
    /// For a model whose file is not at hand.
    pub graph: Option<Graph>,
    pub start: Start,
    pub settings: Settings,
    pub tuning: Option<Settings>,
    /// What is done to inputs that the model does not scale itself.
    pub normalise: Option<(f32, Normalise)>,
}

#[derive(Clone, Copy)]
pub struct Shadowing<'a> {
    pub count: usize,
    pub regimen: Option<&'a Regimen>,
    /// What the hyperparameters check found, which trains a convex model's shadows.
    pub recovered: Option<&'a Recovered>,
    /// Whatever trains them is followed by this.
    pub tuning: Option<Settings>,
    pub shards: Shards<'a>,
    pub backend: &'a Backend,
}

/// One shadow, as one attacker sees it.
pub struct Shadow<'a> {
    pub signals: Vec<Signal>,
    pub is_member: &'a [bool],
}

pub struct Shadows {
    /// For each shadow, every record's scores.
    pub scores: Vec<Vec<f32>>,
    pub is_member: Vec<Vec<bool>>,
    /// In words.
    pub training: String,
    pub note: Option<String>,
}

/// Gives the scores, for the whole pool, of a model that these places and this seed train.
type Fit<'a> = Box<dyn Fn(&[usize], u64) -> Result<Vec<f32>> + Sync + 'a>;

struct Method<'a> {
    fit: Fit<'a>,
    key: Key,
    at_once: usize,
    words: String,
}

fn convex<'a>(model: &Model, records: &Records, pool: &Pool, trainer: &'a Trainer, strengths: [f64; 2]) -> Method<'a> {
    let [members, others] = records.sets.map(|set| Sample::new(model.all_features(set), set));
    let rows = records
        .pool([&Vec::from_iter(0..members.rows()), &Vec::from_iter(members.rows()..members.rows() + others.rows())]);
    let sample = members.joined(&others).pick(&pool.order.iter().map(|&record| rows[record]).collect::<Vec<_>>());
    // Rounded, since an estimate's last digits differ between processors.
    let strengths = strengths.map(|own| crate::figure(own).parse().unwrap_or(own));
    let (trainer, key) =
        (Trainer { tolerance: 1e-7, ..trainer.clone() }, Key::new("convex").with(&strengths).with(&sample.weights));
    let fit = move |places: &[usize], _| {
        let body = trainer.fit(&sample.pick(places), strengths).map_err(|error| Error::Shard(error.into()))?;
        Ok(by_class(&body, body.scores(Faer, sample.features.clone(), sample.width)?)
            .into_iter()
            .map(|score| score as f32)
            .collect())
    };
    Method {
        fit: Box::new(fit),
        key,
        at_once: usize::MAX,
        words: "refitted at the recovered hyperparameters".to_owned(),
    }
}

/// Whether nothing but reshaping stands before the first layer.
fn takes_inputs_as_they_are(model: &Model, graph: &Graph) -> bool {
    let before = &graph.nodes[..graph.trained().next().map_or(0, |(first, _)| first)];
    model.features.is_identity() && !before.iter().any(|node| matches!(node.op, Op::Arithmetic(_) | Op::BatchNorm))
}

/// The epochs after which a shadow's training loss is the target's, between the nearest two of a doubling run.
fn epochs_to_match(job: Job, loss: f64, seed: u64, backend: &Backend) -> Result<f32> {
    let most = (MOST_WORK / (3 * job.graph.work() * job.examples.rows()) as f64).clamp(2.0, MOST_EPOCHS as f64) as u64;
    let (mut epochs, mut before) = (2, None);
    loop {
        let trained = Job { settings: Settings { epochs, ..job.settings }, ..job }.run(&[seed], backend, &Forgetful)?;
        let above = (job.examples.sample(5000).score(&trained[0].graph, job.settings.loss, backend)?.loss.max(1e-9)
            / loss.max(1e-5))
        .ln();
        if above <= 0.0 || 2 * epochs > most {
            let back = before.filter(|_| above < 0.0).map_or(0.0, |before: f64| above / (above - before));
            return Ok((epochs as f64 / back.exp2()).round() as f32);
        }
        (epochs, before) = (2 * epochs, Some(above));
    }
}

struct Subject<'a> {
    model: &'a Model,
    records: &'a Records<'a>,
    reference: Option<&'a Dataset>,
    /// The target's mean loss on its members.
    loss: f64,
    seed: u64,
}

fn network<'a>(subject: &Subject, graph: Graph, pool: &Pool, how: Shadowing<'a>, identity: &Key) -> Result<Method<'a>> {
    let Subject { model, records, seed, .. } = *subject;
    let axes = graph.nodes[0].shape[1..].to_vec();
    let [members, others] = records.sets.map(|set| Examples::of(model, set, axes.clone()));
    let (inputs, targets) =
        (records.pool([&members.inputs, &others.inputs]), records.pool([&members.targets, &others.targets]));
    let mut examples = Examples { inputs, targets, ..members }.select(&pool.order);
    let mut reference = subject.reference.map(|rows| Examples::of(model, rows, axes.clone()));
    let normalise = how.regimen.map_or(Some((1.0, Normalise::Standardise)), |own| own.normalise);
    if let Some((scale, normalise)) = normalise.filter(|_| takes_inputs_as_they_are(model, &graph)) {
        let scaling = Scaling::fit(&examples.inputs, &axes, scale, normalise);
        reference.iter_mut().chain([&mut examples]).for_each(|own| scaling.apply(&mut own.inputs));
    }
    let (start, mut settings, tuning) =
        how.regimen.map_or((Start::LIKE, Settings::default(), None), |own| (own.start, own.settings, own.tuning));
    let (loss, mut words) = (Loss::of(&graph, records.class_count().is_some()), "trained by the recipe".to_owned());
    if how.regimen.is_none() {
        settings = Settings { loss, batch: Settings::batch_for(pool.trained[0].len()), ..settings };
        let pilot = || {
            let rows = examples.select(&pool.trained[0]);
            Ok(vec![vec![epochs_to_match(Job::new(&graph, start, settings, &rows), subject.loss, seed, how.backend)?]])
        };
        let found = how.shards.one(&identity.clone().with(b"epochs").finish(), pilot)?;
        settings.epochs = found.concat().first().map_or(1, |&epochs| epochs as u64);
        words = format!("trained by Adam for {} epochs, towards the target's training loss", settings.epochs);
    }
    let (tuning, backend) = (how.tuning.or(tuning).map(|own| Settings { loss: settings.loss, ..own }), how.backend);
    let job = Job { reference: reference.as_ref(), ..Job::new(&graph, start, settings, &examples) };
    let key = job.key().with(&tuning.map_or(Vec::new(), |own| own.numbers())).with_graph(&start.draw(&graph, seed));
    let at_once = job.at_once(backend)?;
    let fit = move |places: &[usize], seed: u64| {
        let rows = examples.select(places);
        let job = Job { reference: reference.as_ref(), tuning, ..Job::new(&graph, start, settings, &rows) };
        run_rows(&job.run(&[seed], backend, &Forgetful)?[0].graph, graph.link().1, &examples.inputs, backend)
    };
    Ok(Method { fit: Box::new(fit), key, at_once, words })
}

/// Says what the store's shadows were last made from, where that is something else, and notes these parts.
fn other_use(shards: Shards, parts: [&Key; 3]) -> Result<Option<String>> {
    let arrays: Vec<Vec<f32>> = parts.map(|key| key.clone().finish().bytes().map(f32::from).collect()).into();
    let Some(store) = shards.keeps_all.then_some(shards.store) else { return Ok(None) };
    let last = store.load(LAST_USE).map_err(Error::Store)?.map_or(arrays.clone(), |own| own.arrays);
    let changed =
        ["other weights", "another split of the rows", "other training"].into_iter().zip(arrays.iter().zip(&last));
    let changed = changed.filter(|(_, (now, before))| now != before).map(|(words, _)| words).next();
    store.save(LAST_USE, &Checkpoint { step: 0, arrays }).map_err(Error::Store)?;
    Ok(changed.map(|what| format!("The cache's last shadows were made for {what}, and were not used.")))
}

impl Shadowing<'_> {
    /// The inner error is why there can be none. `target` holds the members' signals.
    pub fn train(
        self,
        (model, has_weights): (&Model, bool),
        (records, reference): (&Records, Option<&Dataset>),
        target: &[Signal],
        seed: u64,
    ) -> Result<std::result::Result<Shadows, &'static str>> {
        Backend::CPU.room_for((self.count * records.count()) as u64 * (8 * model.body.outputs() as u64 + 56))?;
        let pool = Pool::new(records, self.count, seed);
        if pool.trained.iter().any(|places| places.len() < 4) {
            return Ok(Err("there are too few rows or groups to train them on"));
        }
        let weights = model.body.tensors().iter().fold(Key::new("weights"), |key, tensor| key.with(&tensor.values));
        let identity = pool.key.clone().with(weights.clone().finish().as_bytes()).with(&[self.count as u64, seed]);
        let loss = -target.iter().map(|signal| signal.likelihood).sum::<f64>() / target.len() as f64;
        let is_convex = self.regimen.is_none() && self.tuning.is_none() && model.body.layers().len() == 1;
        let refit = self
            .recovered
            .filter(|_| is_convex)
            .and_then(|own| Some((own.trainers.first()?, own.strengths_to_refit()?)));
        let graph = if has_weights { model.body.graph() } else { self.regimen.and_then(|own| own.graph.clone()) };
        let method = match (refit, graph) {
            (Some((trainer, strengths)), _) => convex(model, records, &pool, trainer, strengths),
            (_, Some(graph)) => {
                network(&Subject { model, records, reference, loss, seed }, graph, &pool, self, &identity)?
            }
            _ if has_weights => {
                return Ok(Err("a kernel model's shadows need its hyperparameters, which were not recovered"));
            }
            _ => return Ok(Err("without the model's file, they need a --recipe that names an architecture")),
        };
        let note = other_use(self.shards, [&weights, &pool.key, &method.key])?;
        let key = identity.with(method.key.finish().as_bytes());
        let keys: Vec<String> = (0..self.count as u64).map(|number| key.clone().with(&[number]).finish()).collect();
        let work = |number: usize| Ok(vec![(method.fit)(&pool.trained[number], seed.wrapping_add(1 + number as u64))?]);
        let mut places = vec![0; records.count()];
        pool.order.iter().enumerate().for_each(|(place, &record)| places[record] = place);
        let (mut scores, width) =
            (Vec::new(), records.class_count().filter(|&classes| classes > 2).unwrap_or(model.body.outputs()));
        for own in self.shards.all(&keys, method.at_once, &work)?.into_iter().map(|arrays| arrays.concat()) {
            if own.len() != width * records.count() {
                return Err(Error::Store(
                    "a cached shadow holds other rows than its name says; empty the cache".into(),
                ));
            }
            scores.push(places.iter().flat_map(|place| &own[place * width..][..width]).copied().collect());
        }
        let is_member =
            |trained: &Vec<usize>| places.iter().map(|place| trained.binary_search(place).is_ok()).collect();
        Ok(Ok(Shadows {
            scores,
            is_member: pool.trained.iter().map(is_member).collect(),
            training: method.words,
            note,
        }))
    }
}
