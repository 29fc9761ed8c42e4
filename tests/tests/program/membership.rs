use std::fs;

use proptest::prelude::*;
use serde_json::Value;
use weightspill_audit::membership::{Shadow, Signal, calibrated};

use crate::harness::*;

fn said(finding: &Value) -> String {
    format!("{} {} {}", finding["summary"], finding["notes"], finding["advice"])
}

/// The finding for members and others whose one output, with label 1, is each of these.
fn of_scores(members: &[f64], others: &[f64], flags: &[&str]) -> Value {
    let folder = Folder::new();
    let write = |name, scores: &[f64]| {
        folder.write(name, scores.iter().fold("score,label\n".to_owned(), |text, own| text + &format!("{own:e},1\n")))
    };
    finding_of(
        "membership",
        &[&["--scores", "--train", &write("in.csv", members), "--holdout", &write("out.csv", others)], flags].concat(),
    )
}

fn normals(count: usize, seed: u64) -> Vec<f64> {
    let mut random = weightspill_core::Random::new(seed).fork();
    (0..count).map(|_| random.normal::<f64>() + 1e-4 * random.normal::<f64>()).collect()
}

#[test]
fn the_shadow_attacks_score_as_sacro_ml_and_the_papers_do() {
    let golden = golden("shadow_attacks");
    let signals = |margins: &Value| -> Vec<Signal> {
        numbers(margins)
            .into_iter()
            .map(|margin| Signal { margin, likelihood: -(-margin).exp().ln_1p(), ..Signal::default() })
            .collect()
    };
    let seen: Vec<Vec<bool>> = golden["seen"]
        .as_array()
        .unwrap()
        .iter()
        .map(|own| own.as_str().unwrap().bytes().map(|bit| bit == b'1').collect())
        .collect();
    let shadows: Vec<Shadow> = seen
        .iter()
        .enumerate()
        .map(|(number, is_member)| Shadow { signals: signals(&golden["shadows"][number]), is_member })
        .collect();
    let target = signals(&golden["target"]);
    let [online, offline] = calibrated::lira(&target, &shadows);
    assert_outputs("online", &online, &numbers(&golden["online-carlini"]), 1e-7);
    assert_outputs("RMIA", &calibrated::rmia(&target, &shadows), &numbers(&golden["rmia"]), 1e-9);
    assert_outputs("Attack-R", &calibrated::attack_r(&target, &shadows), &numbers(&golden["attack-r"]), 1e-9);
    // SACRO-ML gives the normal's distribution function of our score, which ranks alike.
    let mut pairs: Vec<(f64, f64)> = offline.into_iter().zip(numbers(&golden["offline"])).collect();
    pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
    assert!(pairs.is_sorted_by_key(|pair| pair.1) && pairs.iter().all(|pair| (pair.0 > 0.0) == (pair.1 > 0.5)));
}

#[test]
fn shadows_beat_the_loss_attack_and_each_record_keeps_its_score_in_any_order() {
    let own = Overfitted::new();
    let records = |train: &str, name: &str| {
        let finding = own.attacked(
            [train, &own.holdout],
            &["--shadows", "12", "--recipe", &own.recipe, "--records", &own.folder.path(name)],
        );
        let text = fs::read_to_string(own.folder.path(name)).unwrap();
        (finding, text.lines().map(|line| line.split(',').map(str::to_owned).collect()).collect::<Vec<Vec<String>>>())
    };
    let (finding, plain) = records(&own.train, "plain.csv");
    let found = |name| attack(&finding, name)["tpr_at_fpr"][0]["tpr"].as_f64().unwrap();
    assert!(
        finding["verdict"] == "leaks" && found("lira-online").min(found("rmia")) > 2.0 * found("loss"),
        "{finding:#}"
    );
    assert_eq!((plain.len(), plain[0].len()), (1501, 2 + finding["details"]["attacks"].as_array().unwrap().len()));
    let exposed = &finding["details"]["most_exposed"];
    let column = plain[0].iter().position(|name| *name == exposed["attack"]).unwrap();
    let score = |row: usize| plain[row][column].parse::<f64>().unwrap();
    assert_eq!(score(exposed["rows"][0].as_u64().unwrap() as usize), (1..=600).map(score).fold(f64::MIN, f64::max));

    let text = fs::read_to_string(&own.train).unwrap();
    let lines: Vec<&str> = text.lines().take(1).chain(text.lines().rev().take(600)).collect();
    let (_, turned) = records(&own.folder.write("turned.csv", lines.join("\n")), "turned-records.csv");
    for column in 2..plain[0].len() {
        let scores =
            |rows: &[Vec<String>]| rows[1..=600].iter().map(|row| row[column].parse().unwrap()).collect::<Vec<f64>>();
        assert_outputs(
            &plain[0][column],
            &scores(&turned).into_iter().rev().collect::<Vec<_>>(),
            &scores(&plain),
            1e-4,
        );
    }
}

#[test]
fn cached_shadows_repeat_a_result_and_serve_no_other_weights_or_split() {
    let own = Overfitted::new();
    let cache = own.folder.path("cache");
    let flags = ["--shadows", "4", "--recipe", &own.recipe, "--cache", &cache];
    let files = || fs::read_dir(&cache).unwrap().count();
    let fresh = own.attacked([&own.train, &own.holdout], &flags[..4]);
    assert!((0..2).all(|_| own.attacked([&own.train, &own.holdout], &flags) == fresh && files() == 5));

    fs::write(&own.holdout, blobs(900, 3)).unwrap();
    assert!(said(&own.attacked([&own.train, &own.holdout], &flags)).contains("another split") && files() == 9);
    json(&["train", &own.recipe, "--seed", "7"]);
    assert!(said(&own.attacked([&own.train, &own.holdout], &flags)).contains("other weights") && files() == 13);
}

#[test]
fn shadows_unlike_the_target_prove_nothing() {
    let own = Overfitted::new();
    let (idle, gentle) = (
        own.folder.write("idle.toml", "[training]\nepochs = 1\nrate = 1e-9"),
        own.folder.write("gentle.toml", "[membership]\nleaks_above_auc = 0.95\nleaks_above_tpr_percent = 60"),
    );
    let verdict = |recipe: &str| {
        own.attacked([&own.train, &own.holdout], &["--shadows", "4", "--recipe", recipe, "--policy", &gentle])
    };
    assert_eq!(verdict(&own.recipe)["verdict"], "resisted");
    assert!(verdict(&idle)["verdict"] == "inconclusive" && said(&verdict(&idle)).contains("unlike the target"));
}

#[test]
fn faults_in_the_two_sets_are_named_and_never_resist() {
    let own = Overfitted::new();
    let gentle = own.folder.write("gentle.toml", "[membership]\nleaks_above_auc = 0.95\nleaks_above_tpr_percent = 60");
    let [train, holdout] = [&own.train, &own.holdout].map(|path| fs::read_to_string(path).unwrap());
    let lines = |text: &str, keep: &dyn Fn(&str) -> bool| {
        text.lines().filter(|line| keep(line)).map(|line| format!("{line}\n")).collect::<String>()
    };
    let shifted = holdout.lines().enumerate().map(|(row, line)| {
        if row == 0 { format!("{line}\n") } else { format!("4,{}\n", line.split_once(',').unwrap().1) }
    });
    for (texts, words) in [
        ([train.clone(), holdout.clone() + train.lines().nth(3).unwrap()], "row 901) of --holdout are also in --train"),
        ([train.clone(), train.clone()], "600 rows"),
        ([train.clone(), lines(&holdout, &|line| !line.ends_with(",2"))], "missing from --holdout"),
        ([blobs(600, 9), holdout.clone()], "scaler"),
        ([train.clone(), shifted.collect()], "never sees the model"),
    ] {
        let finding = own.attacked(
            [&own.folder.write("a.csv", &texts[0]), &own.folder.write("b.csv", &texts[1])],
            &["--policy", &gentle],
        );
        assert!(finding["verdict"] == "inconclusive" && said(&finding).contains(words), "{words}: {}", said(&finding));
    }
    let audit = ["audit", &own.model, "--only", "membership", "--train", &own.train, "--holdout"];
    let stray = own.folder.write("stray.csv", holdout.clone() + &"0,".repeat(30) + "7\n");
    assert_refused(&[&audit[..], &[&stray]].concat(), &["stray.csv", "line 902", "7"]);
    assert_refused(&[&audit[..], &[&own.holdout, "--shadows", "3"]].concat(), &["--shadows", "4"]);
    assert_refused(&[&audit[..], &[&own.holdout, "--records", &own.train]].concat(), &["train.csv"]);
    assert_refused(&[&audit[..], &[&own.holdout, "--shadows", "4", "--executor", "slurm"]].concat(), &["--cache"]);
}

#[test]
fn held_out_columns_in_another_order_are_read_by_their_names() {
    let own = Overfitted::new();
    let swap = |line: &str| {
        let mut cells: Vec<&str> = line.split(',').collect();
        cells[..30].rotate_left(1);
        cells.join(",") + "\n"
    };
    let turned =
        own.folder.write("turned.csv", fs::read_to_string(&own.holdout).unwrap().lines().map(swap).collect::<String>());
    assert_eq!(own.attacked([&own.train, &turned], &[]), own.attacked([&own.train, &own.holdout], &[]));
}

#[test]
fn non_members_that_the_model_fits_better_never_let_it_resist() {
    let mut random = weightspill_core::Random::new(4);
    let mut draw = |centre: f64| Vec::from_iter((0..4000).map(|_| centre + random.normal::<f64>()));
    let (members, alike, easier) = (draw(3.0), draw(3.0), draw(3.5));
    assert_eq!(of_scores(&members, &alike, &[])["verdict"], "resisted");
    let finding = of_scores(&members, &easier, &[]);
    assert!(finding["verdict"] == "inconclusive" && finding["summary"].to_string().contains("better"), "{finding:#}");
}

#[test]
fn a_guard_limits_the_devices_attacker_alone() {
    let own = Overfitted::new();
    let finding = own.attacked([&own.train, &own.holdout], &["--expose", "label"]);
    let auc = |name| attack(&finding, name)["auc"].as_f64().unwrap();
    assert!(auc("device-loss") == auc("correctness") && auc("loss") != auc("correctness") && auc("label-only") > 0.6);
    assert!(
        attack(&finding, "device-loss")["tpr_at_fpr"][0]["not_measurable"]
            .as_str()
            .unwrap()
            .contains("share one score")
    );
}

#[test]
fn a_limit_on_queries_and_answers_that_fit_no_label_hide_nothing() {
    let own = Overfitted::new();
    assert_eq!(own.attacked([&own.train, &own.holdout], &["--query-limit", "10"])["verdict"], "leaks");
    let noise = |name: &str, seed: u64| {
        let lines = normals(6000, seed).into_iter().enumerate().map(|(row, score)| format!("{score},{}\n", row % 2));
        own.folder.write(name, lines.collect::<String>())
    };
    let finding =
        finding_of("membership", &["--scores", "--train", &noise("a.csv", 1), "--holdout", &noise("b.csv", 2)]);
    assert!(finding["verdict"] == "inconclusive" && said(&finding).contains("beat chance"), "{finding:#}");
}

#[test]
fn a_model_that_hides_its_members_is_not_called_safe() {
    let many = of_scores(&normals(6000, 1), &normals(6000, 2), &[]);
    assert!(
        many["verdict"] == "resisted" && said(&many).contains("not detected") && !said(&many).contains("safe"),
        "{many:#}"
    );
    let few = of_scores(&normals(6000, 1), &normals(80, 2), &[]);
    assert!(few["verdict"] == "inconclusive" && said(&few).contains("rows in each set would settle it"), "{few:#}");
    assert_eq!(attack(&few, "loss")["tpr_at_fpr"][0]["tpr"], Value::Null);
}

#[test]
fn members_are_the_positives_and_a_limit_names_its_unit() {
    let (mut members, others) = (normals(2000, 1), normals(2000, 2));
    members[..100].iter_mut().for_each(|score| *score += 20.0);
    members[0] = 1e30;
    let finding = of_scores(&members, &others, &[]);
    let rate = &attack(&finding, "loss")["tpr_at_fpr"][1];
    assert!(
        finding["verdict"] == "leaks" && rate["fpr"] == 0.001 && rate["tpr"].as_f64().unwrap() >= 0.05,
        "{finding:#}"
    );
    assert_ne!(of_scores(&others, &members, &[])["verdict"], "leaks");

    let folder = Folder::new();
    let strict =
        of_scores(&members, &others, &["--policy", &folder.write("a.toml", "[membership]\nat_fpr_percent = 0.1")]);
    assert!(strict["line"].as_str().unwrap().contains("0.10% false positives"));
    let wrong = folder.write("b.toml", "[membership]\nleaks_above_tpr_percent = 0.1");
    assert_refused(&["audit", "ridge.onnx", "--policy", &wrong], &["line 2", "percentages"]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn tied_scores_count_half_in_any_order(
        members in prop::collection::vec(2..8i32, 8..40),
        others in prop::collection::vec(2..8i32, 8..40),
    ) {
        // Every score is in both sets, as chance would have it.
        let [members, others] = [members, others].map(|own| own.into_iter().chain(2..8).chain(2..8).map(f64::from).collect::<Vec<_>>());
        let wins: f64 = members.iter().flat_map(|own| others.iter().map(move |other| f64::from(own > other) + f64::from(own == other) / 2.0)).sum();
        let loss = attack(&of_scores(&members, &others, &[]), "loss").clone();
        let [low, auc, high] = ["auc_low", "auc", "auc_high"].map(|name| loss[name].as_f64().unwrap());
        prop_assert!((auc - wins / (members.len() * others.len()) as f64).abs() < 1e-12 && low < auc && auc < high);
    }
}
