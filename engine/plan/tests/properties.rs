//! Seeded properties of generated plans. A plan is drawn from a list of numbers, so changing one number changes one
//! choice, and a failure shrinks towards a plan with no choices made.

use std::collections::{HashMap, HashSet};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::base::model::StepKind;

const GENES: usize = 72;

/// The same choices in each syntax. Index 0 of every list leaves its key out.
#[derive(Default)]
struct Texts {
    kdl: String,
    toml: String,
}

impl Texts {
    fn both(&mut self, kdl: &str, toml: &str) {
        self.kdl += &format!("{kdl}\n");
        self.toml += &format!("{toml}\n");
    }

    fn choose(&mut self, gene: u8, choices: &[(&str, &str)]) {
        if let Some((kdl, toml)) = (usize::from(gene) % (choices.len() + 1)).checked_sub(1).map(|index| choices[index])
        {
            self.both(kdl, toml);
        }
    }
}

fn texts(genes: &[u8]) -> Texts {
    let mut texts = Texts::default();
    let mut genes = genes.iter().copied();
    let mut gene = || genes.next().unwrap();
    texts.choose(gene(), &[("board \"A\"", "board = 'A'"), ("board \"B\"", "board = 'B'")]);
    texts.both("plan \"p\"\nvar \"n\" 2\ndefaults {", "[plan]\nname = 'p'\n[var]\nn = 2\n[defaults]");
    texts.choose(gene(), &[("order \"grouped\"", "order = 'grouped'"), ("order \"shuffled\"", "order = 'Shuffled'")]);
    texts.choose(gene(), &[("seed 1", "seed = 1"), ("seed 0x1", "seed = '1'"), ("seed 2", "seed = 2")]);
    texts.choose(
        gene(),
        &[("repeats 3", "repeats = 3"), ("repeats \"${n}\"", "repeats = '${n}'"), ("repeats 1", "repeats = 1")],
    );
    texts.choose(gene(), &[("settle \"1.1s\"", "settle = '1100ms'"), ("settle \"0s\"", "settle = 0")]);
    texts.choose(gene(), &[("max-busy \"5%\"", "max_busy = '5 %'"), ("max-busy \"7%\"", "max-busy = '7%'")]);
    texts.choose(
        gene(),
        &[("memory-floor \"2GiB\"", "memory-floor = '2048MiB'"), ("deadline \"1h\"", "deadline = '60 min'")],
    );
    texts.both("}\ncondition \"busy\" {", "[[condition]]\nname = 'busy'");
    texts.choose(
        gene(),
        &[
            ("load \"cpu\" percent=20; load \"io\"", "load = [{ kind = 'io' }, { kind = 'cpu', percent = '20%' }]"),
            ("load \"cpu\" cpus=\"0-1\"", "load = [{ kind = 'cpu', cpus = [0, 1] }]"),
            ("load \"command\" { run \"x\"; }", "load = [{ kind = 'command', run = ['x'] }]"),
        ],
    );
    texts.both("}", "");
    let count = 1 + usize::from(gene()) % 4;
    let turn = usize::from(gene());
    // Written from a drawn start, so that an entry may wait for one that stands below it.
    for index in (0..count).map(|place| (place + turn) % count) {
        let is_command = gene() % 3 == 1;
        let probe = if is_command { "command" } else { "memory" };
        texts.both(
            &format!("probe \"{probe}\" id=\"e{index}\" {{"),
            &format!("[[probe]]\nid = 'e{index}'\nname = '{probe}'"),
        );
        let mask = gene();
        let after: Vec<_> =
            (0..index).filter(|earlier| mask >> earlier & 1 == 1).map(|earlier| format!("\"e{earlier}\"")).collect();
        if !after.is_empty() {
            texts.both(&format!("after {}", after.join(" ")), &format!("after = [{}]", after.join(",")));
        }
        texts.choose(
            gene(),
            &[
                ("under \"idle\" \"busy\"", "under = ['idle', 'busy']"),
                ("under \"busy\" \"idle\"", "under = ['busy', 'idle']"),
                ("under \"cpu5+io\"", "under = 'cpu5+io'"),
            ],
        );
        texts.choose(gene(), &[("drop-caches", "drop-caches = true"), ("drop-caches false", "drop_caches = false")]);
        texts.choose(
            gene(),
            &[
                ("pin-cpus 0 2", "pin-cpus = [0, 2]"),
                ("device 0 1", "device = [0, 1]"),
                ("timeout \"1m\"", "timeout = '60s'"),
            ],
        );
        if is_command {
            texts.both(
                "metric \"read\" pattern=\"(.)\" unit=\"GB/s\"",
                "metric = [{ name = 'read', pattern = '(.)', unit = 'GB/s' }]",
            );
            let word = ["\"a\"", "\"${n}\"", "1.50"][usize::from(gene()) % 3];
            texts.both(&format!("run \"x\" {word}"), &format!("run = ['x', {word}]"));
            texts.choose(
                gene(),
                &[
                    ("sweep \"n\" 1 2", "sweep.n = [1, 2]"),
                    ("sweep \"n\" 2 1", "sweep.n = [2, 1]"),
                    ("sweep \"n\" 2 3", "sweep.n = [2, 3]"),
                ],
            );
            texts.choose(
                gene(),
                &[
                    ("env \"A\" 1", "env.A = 1"),
                    ("verify stdout=\"k\"", "verify.stdout = 'k'"),
                    ("needs-memory \"1GB\"", "needs-memory = '1 GB'"),
                ],
            );
        } else {
            texts.choose(
                gene(),
                &[("params seconds=2", "params.seconds = '2s'"), ("params seconds=0.5", "params.seconds = 0.5")],
            );
            texts.choose(
                gene(),
                &[
                    ("sweep \"gib\" 1 2", "sweep.size = ['1GiB', '2GiB']"),
                    ("sweep \"gib\" 1", "sweep.gib = [1]"),
                    ("params gib=1", "params.gib = 1"),
                ],
            );
            texts.choose(
                gene(),
                &[("sweep \"metrics\" \"read,copy\" \"copy\"", "sweep.metrics = [['read', 'copy'], ['copy']]")],
            );
        }
        let declared = ["\"100 GB/s\"", "\"0.1 TB/s\"", "\"200 GB/s\""][usize::from(gene()) % 3];
        texts.both(
            &format!("declared \"read\" {declared}"),
            &format!("declared = [{{ metric = 'read', value = {declared} }}]"),
        );
        texts.choose(
            gene(),
            &[
                ("expect \"read\" min=\"50%\"", "expect = [{ metric = 'read', min = '50%' }]"),
                ("expect \"read\" min=\"50 GB/s\"", "expect = [{ metric = 'read', min = '50GB/s' }]"),
                (
                    "expect \"read\" min=\"50%\" source=\"s\"",
                    "expect = [{ source = 's', metric = 'read', min = '50%' }]",
                ),
                ("expect \"read\" min=\"50%\" max=\"90%\"", "expect = [{ metric = 'read', max = '90%', min = '50%' }]"),
                (
                    "expect \"read\" min=\"50%\"; expect \"read\" max=\"90%\"",
                    "expect = [{ metric = 'read', max = '90%' }, { metric = 'read', min = '50%' }]",
                ),
            ],
        );
        texts.both("}", "");
    }
    texts
}

fn genes() -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(any::<u8>(), GENES)
}

fn toml(genes: &[u8]) -> Plan {
    valid(&[("p.toml", texts(genes).toml)])
}

proptest! {
    #![proptest_config(Config { cases: 96, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_two_syntaxes_agree(genes in genes()) {
        prop_assert_eq!(kdl(&texts(&genes).kdl), toml(&genes));
    }

    #[test]
    fn a_schedule_respects_every_edge(genes in genes()) {
        let plan = toml(&genes);
        let steps = schedule(&plan);
        let places: HashMap<_, _> = steps.iter().enumerate().map(|(place, step)| (&step.id, place)).collect();
        prop_assert_eq!(places.len(), steps.len(), "ids are unique");
        let counted: u64 = plan.entries.iter().map(|entry| graph::steps_per_point(entry, &plan.conditions) * entry.points.len() as u64).sum();
        prop_assert_eq!(counted, steps.len() as u64);
        for (place, step) in steps.iter().enumerate() {
            prop_assert!(step.after.iter().all(|id| places[id] < place));
            let entry = plan.entries.iter().find(|entry| entry.id == step.cell.entry).unwrap();
            prop_assert!(steps[place..].iter().all(|later| !entry.after.contains(&later.cell.entry)));
        }
        let runs: Vec<_> = steps.chunk_by(|one, next| one.cell == next.cell).collect();
        prop_assert_eq!(runs.len(), steps.iter().map(|step| &step.cell).collect::<HashSet<_>>().len(), "a cell is never split");
        prop_assert!(runs.iter().all(|run| run.iter().filter(|step| step.kind == StepKind::Probe).count() == 1));

        let alone = Plan { entries: plan.entries[plan.entries.len() - 1..].to_vec(), ..plan.clone() };
        prop_assert!(schedule(&alone).iter().all(|step| places.contains_key(&step.id)), "ids do not depend on other entries");
    }

    #[test]
    fn a_diff_is_empty_exactly_when_the_plans_are_equal(genes in genes(), edits in prop::collection::vec((0..32usize, any::<u8>()), 12)) {
        let old = toml(&genes);
        for (place, gene) in edits {
            let mut edited = genes.clone();
            edited[place] = gene;
            let new = toml(&edited);
            let changes = diff(Some(&old), Some(&new));
            prop_assert_eq!(changes.is_empty(), old == new);
            prop_assert_eq!(changes.iter().all(|change| change.effect == Some(Effect::Cost)), old == new, "the cause is named");
        }
    }
}

/// Entries that each name any of three services, of which one is swept, and that come after any of the earlier entries.
fn with_services(entries: &[(u8, u8)]) -> Plan {
    let service = |name: &str, more: &str| format!("service \"{name}\" {{ run \"x\" {more}; ready log=\"up\"; }}\n");
    let mut text = service("s0", "") + &service("s1", "") + &service("s2", "\"${n}\"; sweep \"n\" 1 2");
    for (index, (with, after)) in entries.iter().enumerate() {
        let list = |key: &str, prefix: &str, bits: u8, count: usize| {
            let names: String =
                (0..count).filter(|bit| bits >> bit & 1 == 1).map(|bit| format!(" \"{prefix}{bit}\"")).collect();
            if names.is_empty() { names } else { format!("{key}{names}; ") }
        };
        let keys = list("with", "s", *with, 3) + &list("after", "e", *after, index);
        text += &format!("probe \"memory\" id=\"e{index}\" {{ {keys}under \"idle\" \"cpu50\"; }}\n");
    }
    kdl(&text)
}

proptest! {
    #![proptest_config(Config { cases: 96, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn each_step_runs_with_just_its_own_services(entries in prop::collection::vec((0..8u8, any::<u8>()), 1..7)) {
        let plan = with_services(&entries);
        let (steps, estimator) = (schedule(&plan), Estimator::new(&plan));
        let (mut running, mut done) = (std::collections::BTreeSet::new(), HashSet::new());
        for step in &steps {
            prop_assert!(step.after.iter().all(|id| done.contains(id)) && done.insert(&step.id));
            let point = estimator.point(step).unwrap();
            let own = (&step.cell.entry, &point.label);
            match step.kind {
                StepKind::ServiceStart => prop_assert!(running.iter().all(|(id, _)| *id != own.0) && running.insert(own)),
                StepKind::ServiceStop => prop_assert!(running.remove(&own)),
                _ => prop_assert!(point.with.iter().map(|it| (&it.id, &it.label)).eq(running.iter().copied())),
            }
        }
        prop_assert!(running.is_empty());
        let counted: u64 = plan.probes().map(|entry| graph::steps_per_point(entry, &plan.conditions) * entry.points.len() as u64).sum();
        prop_assert_eq!(counted, steps.iter().filter(|step| !estimator.entry(step).unwrap().is_service()).count() as u64);
    }
}
