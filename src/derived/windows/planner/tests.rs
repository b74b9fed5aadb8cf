use super::rejection::Reason;
use super::*;

const MINUTE: i64 = 60_000_000;
const OPEN: Limits =
    Limits { ingestion_time: true, query_time_retention: true, memory_budget: 1e12, threads: 2.0, rates: COEFFICIENTS };
/// Twenty million rows an hour, in a commit a minute.
const BUSY: Workload = Workload {
    distinct_values: 0.0,
    rows_per_second: 5_600.0,
    filtered_per_second: 0.0,
    commits_per_second: 1.0 / 60.0,
    groups: 1_000.0,
    key_bytes: 16.0,
};

fn window(lookback: i64, every: i64) -> Demand {
    Demand {
        name: format!("{lookback}/{every}"),
        cadence: Cadence { lookback: lookback * MINUTE, every: every * MINUTE },
        states: BTreeMap::from([("count".into(), StateKind::Plain), ("sum".into(), StateKind::Plain)]),
        unmergeable: None,
        too_exact: None,
        max_latency_ms: None,
        forced: None,
    }
}

fn with_sketch(mut demand: Demand) -> Demand {
    demand.states.insert("kll".into(), StateKind::Sketch(269));
    demand
}

fn alone(demand: Demand, workload: Workload, limits: Limits) -> [Candidate; 3] {
    plan(&[demand], workload, limits).candidates.remove(0)
}

fn winner(candidates: &[Candidate; 3]) -> Option<Strategy> {
    candidates.iter().find(|candidate| candidate.chosen).map(|candidate| candidate.strategy)
}

fn reasons(candidates: &[Candidate; 3]) -> [Option<Reason>; 3] {
    candidates.each_ref().map(|candidate| candidate.rejected.as_ref().map(|rejection| rejection.reason))
}

#[test]
fn each_strategy_wins_some_workload_on_cost() {
    let few_rows_per_group = Workload { groups: 1e7, ..BUSY };
    for (demand, workload, expected) in [
        (window(60, 60), BUSY, Strategy::Rebuild),
        (window(60, 10), few_rows_per_group, Strategy::Rebuild),
        (window(60, 1), Workload { groups: 100.0, ..BUSY }, Strategy::Keep),
        (with_sketch(window(1440, 10)), Workload { commits_per_second: 1.0 / 600.0, ..BUSY }, Strategy::Ingest),
    ] {
        let candidates = alone(demand, workload, OPEN);
        assert_eq!((winner(&candidates), reasons(&candidates)), (Some(expected), [None; 3]), "{candidates:#?}");
        assert!(candidates.iter().all(|other| other.cost >= candidates[expected as usize].cost));
    }
}

#[test]
fn an_empty_table_is_rebuilt() {
    let candidates = alone(with_sketch(window(60, 1)), Workload::default(), OPEN);
    assert_eq!(winner(&candidates), Some(Strategy::Rebuild));
    assert!(candidates.iter().all(|candidate| candidate.cost.is_finite() && candidate.retained_bytes == 0));
}

#[test]
fn ingest_retains_two_panes_more_than_keep() {
    let [rebuild, ingest, keep] = alone(window(60, 10), BUSY, OPEN);
    let pane = 1_000 * (16 + 2 * 10);
    assert_eq!((rebuild.retained_bytes, ingest.retained_bytes, keep.retained_bytes), (0, 7 * pane, 5 * pane));
}

#[test]
fn costs_follow_the_rates() {
    let costs = |demand, workload| alone(demand, workload, OPEN).map(|candidate| candidate.cost);
    let [rebuild, ingest, keep] = costs(window(60, 10), BUSY);
    assert!((costs(window(60, 1), BUSY)[0] / rebuild - 10.0).abs() < 1e-9);
    let chatty = costs(window(60, 10), Workload { commits_per_second: 10.0, ..BUSY });
    assert!(chatty[1] - ingest > 10.0 * (chatty[2] - keep));
}

#[test]
fn capability_rejections() {
    use Reason::Capability;
    let candidates = alone(window(60, 1), BUSY, Limits { query_time_retention: false, ..OPEN });
    assert_eq!((winner(&candidates), reasons(&candidates)), (Some(Strategy::Ingest), [None, None, Some(Capability)]));
    let text = &candidates[2].rejected.as_ref().unwrap().text;
    assert_eq!(text, "deployment cannot keep query-time state across evaluations");

    let no_ingestion = alone(window(60, 1), BUSY, Limits { ingestion_time: false, ..OPEN });
    assert_eq!(reasons(&no_ingestion), [None, Some(Capability), None]);
    assert_eq!(reasons(&alone(window(60, 25), BUSY, OPEN)), [None, None, Some(Capability)]);
    let median = alone(Demand { unmergeable: Some("median".into()), ..window(60, 1) }, BUSY, OPEN);
    assert_eq!(
        (winner(&median), reasons(&median)),
        (Some(Strategy::Rebuild), [None, Some(Capability), Some(Capability)])
    );
}

#[test]
fn reasons_come_in_order() {
    let mut demand = Demand { too_exact: Some(1e-9), max_latency_ms: Some(0.001), ..window(60, 1) };
    let mut limits = Limits { query_time_retention: false, memory_budget: 1.0, ..OPEN };
    let keep = |demand: &Demand, limits| reasons(&alone(demand.clone(), BUSY, limits))[2];
    assert_eq!(keep(&demand, limits), Some(Reason::Capability));
    limits.query_time_retention = true;
    assert_eq!(keep(&demand, limits), Some(Reason::Accuracy));
    demand.too_exact = None;
    assert_eq!(keep(&demand, limits), Some(Reason::MemoryBudget));
    limits.memory_budget = 1e12;
    assert_eq!(keep(&demand, limits), Some(Reason::Latency));
}

#[test]
fn a_latency_limit_overrules_cost() {
    let [rebuild, ingest, _] = alone(window(60, 60), BUSY, OPEN);
    let limit = f64::midpoint(rebuild.latency_ms, ingest.latency_ms);
    let candidates = alone(Demand { max_latency_ms: Some(limit), ..window(60, 60) }, BUSY, OPEN);
    assert_eq!(winner(&candidates), Some(Strategy::Ingest));
}

#[test]
fn with_no_survivor_each_candidate_names_its_limit() {
    let demand = Demand { max_latency_ms: Some(20.0), ..window(60, 1) };
    let candidates = alone(demand, BUSY, Limits { memory_budget: 1_000.0, ..OPEN });
    assert_eq!(winner(&candidates), None);
    let remedies = candidates.map(|candidate| candidate.rejected.unwrap().remedy);
    assert!(remedies[0].contains("max_latency") && remedies[2].contains("hoglake_window_memory_budget"));
}

#[test]
fn a_forced_strategy_is_chosen_unless_it_is_rejected() {
    let forced = Demand { forced: Some(Strategy::Keep), ..window(60, 60) };
    assert_eq!(winner(&alone(forced.clone(), BUSY, OPEN)), Some(Strategy::Keep));
    assert_eq!(winner(&alone(forced, BUSY, Limits { query_time_retention: false, ..OPEN })), None);
}

#[test]
fn a_second_window_pays_only_for_merging() {
    let workload = Workload { groups: 100.0, ..BUSY };
    let single = alone(window(30, 1), workload, OPEN);
    let both = plan(&[window(60, 1), window(30, 1)], workload, OPEN);
    assert_eq!(both.search, Search::Exhaustive);
    let [long, short] = [&both.candidates[0][2], &both.candidates[1][2]];
    assert!(long.chosen && short.chosen);
    assert_eq!(long.retained_bytes, short.retained_bytes);
    assert!((short.cost - short.parts.merge).abs() < 1e-9 && short.cost < single[2].cost);
}

#[test]
fn windows_share_one_budget() {
    let workload = Workload { groups: 100.0, ..BUSY };
    let mut other = window(60, 1);
    other.states = BTreeMap::from([("max".into(), StateKind::Plain)]);
    let budget = alone(window(60, 1), workload, OPEN)[2].retained_bytes as f64;
    let both = plan(&[window(60, 1), other], workload, Limits { memory_budget: budget, ..OPEN });
    assert_eq!(both.candidates.iter().map(winner).collect::<Vec<_>>(), [Some(Strategy::Keep), Some(Strategy::Rebuild)]);
    assert_eq!(reasons(&both.candidates[1])[2], Some(Reason::MemoryBudget));
}

#[test]
fn sharing_may_not_make_too_many_panes() {
    let keep = |demand| Demand { forced: Some(Strategy::Keep), ..demand };
    let both = plan(&[keep(window(20_000, 100)), keep(window(5, 1))], BUSY, OPEN);
    assert_eq!(reasons(&both.candidates[0])[2], Some(Reason::Capability));
}

#[test]
fn many_windows_are_searched_greedily_until_no_move_helps() {
    let demands = [window(60, 1), window(30, 5), window(10, 10), window(120, 2)];
    let found = plan(&demands, BUSY, OPEN);
    assert_eq!(found.search, Search::Greedy);
    for candidates in &found.candidates {
        let chosen = &candidates[winner(candidates).unwrap() as usize];
        assert!(candidates.iter().all(|other| other.cost >= chosen.cost));
    }
    assert_ne!(winner(&found.candidates[0]), Some(Strategy::Rebuild));
    assert_eq!(plan(&demands, BUSY, Limits { ingestion_time: false, ..OPEN }).search, Search::Exhaustive);
}

#[test]
fn the_exhaustive_search_finds_a_saving_that_no_single_move_shows() {
    let demands = [window(60, 60), window(60, 60)];
    let model = Model { rates: COEFFICIENTS, workload: BUSY, threads: 2.0 };
    let planner = Planner { demands: &demands, limits: OPEN, model };
    let options = vec![Strategy::ALL.to_vec(); 2];
    assert_eq!(planner.climb(&options).assignment, [Strategy::Rebuild; 2]);
    assert_eq!(planner.try_all(&options).assignment, [Strategy::Keep; 2]);
}
