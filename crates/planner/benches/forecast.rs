//! How long it takes to settle 1,000 machines and to forecast their way through two minors.

#[path = "../tests/forecast/manifests.rs"]
mod manifests;

use std::time::Instant;

use refit_planner::forecast::{self, Holders};
use refit_planner::inventory::Inventory;
use serde_json::{Value, json};

use self::manifests::{NEW, edit_plane, edit_pool, limits, manifests, pool};

const WORKERS: usize = 1000;
const RUNS: usize = 5;

fn policy(budget: usize) -> Value {
    let windows = json!([{"start": "22:00", "end": "04:00", "timeZone": "Europe/Berlin"}]);
    json!({
        "apiVersion": "refit.cluster.x-k8s.io/v1alpha1",
        "kind": "UpgradePolicy",
        "metadata": {"name": "nights"},
        "spec": {"budget": budget, "windows": windows},
    })
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // `cargo test --all-targets` runs this too, without the flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    println!("pools  maxSurge  spares  budget  reimages  settle  forecast (medians of {RUNS})");
    for (pools, surge, spares, budget) in [
        (1, json!(1), 1, None),
        (1, json!("25%"), 1, None),
        (1, json!("25%"), 250, None),
        (100, json!(1), 1, None),
        (1, json!("25%"), 250, Some(10)),
        (100, json!(1), 1, Some(1)),
    ] {
        let mut objects = manifests(3, 0, WORKERS + spares);
        objects.extend(budget.map(policy));
        let mut stages = [NEW, "v1.35.0"].map(|version| edit_plane(json!({"version": version}))).to_vec();
        for name in (0..pools).map(|n| format!("pool-{n}")) {
            objects.push(pool(&name, WORKERS / pools));
            let spec =
                json!({"rollout": limits(surge.clone(), 0), "template": {"spec": {"version": "v1.35.0"}}});
            stages.push(edit_pool(&name, spec));
        }
        let (read, mut reimages) = (Inventory::new("lab", &objects)?, 0);
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..RUNS {
            let (mut inventory, start) = (read.clone(), Instant::now());
            inventory.settle();
            let settled = Instant::now();
            reimages = forecast::run(&inventory, &stages, &Holders::default(), true).reimages();
            times[0].push(settled - start);
            times[1].push(settled.elapsed());
        }
        let [settle, forecast] = times.map(|mut times| {
            times.sort();
            times[RUNS / 2].as_millis()
        });
        println!(
            "{pools:>5}  {:>8}  {spares:>6}  {:>6}  {reimages:>8}  {settle:>3} ms  {forecast:>5} ms",
            surge.to_string(),
            budget.map_or("-".into(), |budget| budget.to_string())
        );
    }
    Ok(())
}
