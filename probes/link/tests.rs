//! Each verdict, from a model of the transfers and a link read from a fake `/sys`.

use super::curve::Curve;
use super::verdict::{Evidence, describe};
use crate::base::model::{DeviceKind, Severity};
use crate::measure::host::pcie::{self, fake::Hop, fake::Machine};

const GEN5: (&str, u32) = ("32.0", 16);
const IDLE: (&str, u32) = ("2.5", 16);
const SLAB: u64 = 27 << 19;

/// A Gen5 x16 card in a Gen5 x16 slot, trained at `now`.
fn card(now: (&'static str, u32)) -> [Hop; 2] {
    [("0x8086", now, GEN5), ("0x10de", now, GEN5)]
}

fn evidence(loaded: &Machine, rate: f64, cost_ns: f64) -> Evidence {
    let (idle, curve) = (Machine::new(&card(IDLE)), Curve::of_model(rate, cost_ns, SLAB));
    idle.write("aer_dev_correctable", "RxErr 3\nTOTAL_ERR_COR 3\n");
    Evidence {
        idle: pcie::read(&idle.root, &idle.gpu).ok(),
        loaded: pcie::read(&loaded.root, &loaded.gpu),
        slab: Some(SLAB),
        h2d: curve.clone(),
        d2h: curve,
        pageable: Curve::of_model(rate.min(8.0), cost_ns, SLAB),
    }
}

/// A kind that ends in `!` is a warning.
#[track_caller]
fn check(evidence: &Evidence, kinds: &str, says: &[&str]) {
    let verdicts = evidence.verdicts();
    let mark = |severity| if severity == Severity::Warn { "!" } else { "" };
    let found: Vec<_> = verdicts.iter().map(|it| format!("{}{}", it.kind, mark(it.severity))).collect();
    assert_eq!(found.join(" "), kinds);
    let text: String = verdicts.iter().map(|finding| finding.message.as_str()).collect();
    says.iter().for_each(|words| assert!(text.contains(words), "no {words:?} in {text}"));
}

#[test]
fn a_card_that_idles_at_gen1_is_judged_only_under_load() {
    let healthy = evidence(&Machine::new(&card(GEN5)), 55.0, 3e3);
    check(&healthy, "link_delivers slab_at_ceiling pinning_matters", &["87% of", "look at the engine", "by 6.8×"]);
}

#[test]
fn a_gen5_x16_card_at_gen3_x8_under_load_is_a_finding() {
    check(
        &evidence(&Machine::new(&card(("8.0", 8))), 6.6, 3e3),
        "link_below_wiring! link_delivers slab_at_ceiling pinning_does_not_matter",
        &["runs at Gen3 x8", "wired for Gen5 x16", "from 0000:01:00.0 to 0000:00:00.0"],
    );
}

#[test]
fn an_integrated_gpu_that_shows_gen1_x1_has_no_link_to_judge() {
    let mut machine = Machine::new(&card(("2.5", 1)));
    machine.gpu.kind = DeviceKind::Integrated;
    check(&evidence(&machine, 59.0, 3e3), "link_none pinning_matters", &["not applicable"]);
}

#[test]
fn a_stalled_slab_names_the_size_that_clears_it_and_the_iommu() {
    let machine = Machine::new(&card(GEN5));
    machine.write("iommu_group/type", "DMA-FQ\n");
    machine.write("numa_node", "1\n");
    let stalled = evidence(&machine, 55.0, 400e3);
    check(&stalled, "link_delivers slab_stalls! pinning_matters", &["256 MiB clear it", "iommu=pt"]);
    assert!(describe(&stalled.loaded.unwrap()).ends_with("NUMA node: 1. IOMMU: translated."));
    check(&evidence(&machine, 55.0, 60e3), "link_delivers slab_below_ceiling pinning_matters", &["64 MiB clear it"]);
}

#[test]
fn large_transfers_that_fall_short_do_not_blame_the_engine() {
    let mut short = evidence(&Machine::new(&card(GEN5)), 24.0, 3e3);
    check(&short, "link_short! slab_not_the_cause pinning_matters", &["38% of", "not translating"]);
    short.loaded.iter_mut().for_each(|pcie| pcie.links[0].port = None);
    check(&short, "link_short! slab_not_the_cause pinning_matters", &["a virtual machine"]);
    short.h2d.0.retain(|(size, _)| *size <= SLAB);
    short.slab = None;
    check(&short, "link_unjudged", &["none was as large as 64 MiB"]);
}

#[test]
fn a_modest_host_gets_only_a_note_until_one_direction_collapses() {
    let mut modest = evidence(&Machine::new(&card(GEN5)), 42.0, 3e3);
    check(&modest, "link_short slab_not_the_cause pinning_matters", &["67% of", "as many do"]);
    modest.d2h = Curve::of_model(28.0, 3e3, SLAB);
    check(&modest, "link_short slab_not_the_cause pinning_matters", &["44% of"]);
    modest.d2h = Curve::of_model(13.0, 3e3, SLAB);
    check(&modest, "link_short! slab_not_the_cause pinning_matters", &["21% of"]);
}

#[test]
fn the_narrowest_hop_counts_even_past_a_switch() {
    let narrow = ("8.0", 4);
    let hops = [("0x8086", narrow, narrow), ("0x1000", narrow, GEN5), ("0x1000", GEN5, GEN5), ("0x10de", GEN5, GEN5)];
    let kinds = "link_narrow_slot link_delivers slab_at_ceiling pinning_does_not_matter";
    check(&evidence(&Machine::new(&hops), 3.3, 3e3), kinds, &["wired for only Gen3 x4"]);
}

#[test]
fn only_errors_counted_during_the_run_are_blamed_on_it() {
    let machine = Machine::new(&card(GEN5));
    machine.write("aer_dev_correctable", "RxErr 3\nTOTAL_ERR_COR 3\n");
    check(&evidence(&machine, 55.0, 3e3), "link_delivers slab_at_ceiling pinning_matters", &[]);
    machine.write("aer_dev_correctable", "RxErr 10\nTOTAL_ERR_COR 10\n");
    let kinds = "link_errors! link_delivers slab_at_ceiling pinning_matters";
    check(&evidence(&machine, 55.0, 3e3), kinds, &["7 correctable, 0 non-fatal"]);
}

#[test]
fn a_link_that_is_hidden_or_outrun_is_not_judged() {
    let kinds = "link_unjudged slab_at_ceiling pinning_matters";
    check(&evidence(&Machine::new(&card(("Unknown", 0))), 55.0, 3e3), kinds, &["cannot be read"]);
    check(&evidence(&Machine::new(&card(("16.0", 1))), 380.0, 1e3), kinds, &["they go another way"]);
}
