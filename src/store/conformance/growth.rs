//! The size of redb's files under steady churn.

use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::join_all;

use super::*;

const ROUNDS: u128 = 100;
const RUNS_PER_ROUND: u128 = 32;
const HIDE_BYTES: usize = 60 * 1024;

/// Stores a run, checkpoints it, and prunes it.
async fn cycle(store: &dyn Store, run: u128, input: &NewHide) {
    let id = run.to_string();
    let info = HideInfo { blob: run, ..input.info.clone() };
    let hides = vec![NewHide { id: id.clone(), info: info.clone(), tail: input.tail.clone() }];
    assert!(
        admit(store, head(run, Status::Queued), Attachments { hides, ..with_item(&id, run) }).await
    );
    change(store, head(run, Status::Completed), Attachments::default()).await;
    let ended = store.run(RunId(run)).await.unwrap().unwrap();
    let item = Row::Item { key: key(&id), known: known(run) };
    store.remove(vec![Row::Run(ended), item, Row::Hide { id, info }]).await.unwrap();
}

/// 3,200 cycles write 190 MiB, which fills the write-ahead log six times.
#[tokio::test]
async fn report_14_the_files_level_off_beside_a_reader() {
    let (store, folder) = back_ends::redb().await;
    let is_done = AtomicBool::new(false);
    let input = hide("", &[7; HIDE_BYTES], 1);
    let size = || -> u64 {
        folder.path().read_dir().unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum()
    };
    let write = async {
        let mut sizes = Vec::new();
        for round in 0..ROUNDS {
            let runs = (1..=RUNS_PER_ROUND).map(|run| round * RUNS_PER_ROUND + run);
            join_all(runs.map(|run| cycle(&store, run, &input))).await;
            sizes.push(size());
        }
        is_done.store(true, Ordering::Relaxed);
        sizes
    };
    let read = async {
        while !is_done.load(Ordering::Relaxed) {
            store.rows(Table::Runs, None).await.unwrap();
        }
    };
    let (sizes, ()) = tokio::join!(write, read);

    // redb grows a small file by doubling it, which is a step of some MiB here.
    let (early, late) = sizes.split_at(sizes.len() / 3);
    assert!(late.iter().max().unwrap() <= &(early.iter().max().unwrap() + (17 << 20)), "{sizes:?}");
}
