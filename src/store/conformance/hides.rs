//! Hides and plans, which never change once they are stored.

use super::*;

const CHUNK: u64 = CHUNK_BYTES as u64;

on_each_back_end!(
    a_staged_hide_reads_back_by_any_range,
    the_first_content_of_an_id_stands_and_its_age_starts_afresh,
    discarding_takes_only_what_no_hide_holds,
    only_the_hide_that_was_read_is_relabelled,
    plans_are_kept_by_digest,
);

fn bytes(size: u64) -> Vec<u8> {
    (0..size).map(|position| (position % 251) as u8).collect()
}

/// Stages its first two chunks.
async fn staged(store: &dyn Store, id: &str, bytes: &[u8]) -> NewHide {
    let mut hide = hide(id, bytes, 1);
    for offset in [0, CHUNK] {
        let chunk = hide.tail.split_to(CHUNK_BYTES).into();
        store.stage_hide(hide.info.blob, offset, chunk).await.unwrap();
    }
    hide
}

async fn a_staged_hide_reads_back_by_any_range(store: &dyn Store) {
    let size = 3 * CHUNK + 5;
    let bytes = bytes(3 * CHUNK + 5);
    let new = staged(store, "h\0", &bytes).await;
    assert!(store.hide("h\0").await.unwrap().is_none());
    store.put_hide(new).await.unwrap();

    let info = store.hide("h\0").await.unwrap().unwrap();
    assert_eq!((info.size, info.kind.as_deref()), (size, Some("k\0")));
    for range in [0..size, 0..0, 1..2, CHUNK - 1..CHUNK + 1, CHUNK..2 * CHUNK, size - 6..size] {
        let expected = &bytes[range.start as usize..range.end as usize];
        assert!(store.read_hide(&info, range.clone()).await.unwrap() == expected, "{range:?}");
    }
    let empty = store.put_hide(hide("empty", b"", 1)).await.unwrap();
    assert_eq!(store.read_hide(&empty, 0..0).await.unwrap(), b"");
}

async fn the_first_content_of_an_id_stands_and_its_age_starts_afresh(store: &dyn Store) {
    let first = hide("h", b"first", 1);
    let second = hide("h", b"other", 1);
    let (first, second) = tokio::join!(biased; store.put_hide(first), store.put_hide(second));
    let first = first.unwrap();
    assert_eq!(second.unwrap().blob, first.blob);

    let kept = store.put_hide(hide("h", b"third", 5)).await.unwrap();
    assert_eq!((&kept.digest, kept.stored_at), (&first.digest, 5));
    assert_eq!(store.read_hide(&kept, 0..5).await.unwrap(), b"first");

    let used_hides = vec![("h".into(), 9), ("h".into(), 9), ("absent".into(), 9)];
    let with = Attachments { used_hides, ..Attachments::default() };
    assert!(admit(store, head(1, Status::Queued), with).await);
    assert_eq!(store.hide("h").await.unwrap().unwrap().stored_at, 9);
    assert!(store.hide("absent").await.unwrap().is_none());
}

async fn discarding_takes_only_what_no_hide_holds(store: &dyn Store) {
    let bytes = bytes(2 * CHUNK + 1);
    let kept = store.put_hide(staged(store, "h", &bytes).await).await.unwrap();
    let rival = staged(store, "h", &bytes).await;
    let broken_off = staged(store, "i", &bytes).await;

    store.put_hide(rival.clone()).await.unwrap();
    store.discard_staged(broken_off.info.blob).await.unwrap();
    store.discard_staged(kept.blob).await.unwrap();

    assert!(store.read_hide(&rival.info, 0..1).await.is_err());
    assert!(store.read_hide(&broken_off.info, 0..1).await.is_err());
    assert!(store.read_hide(&kept, 0..kept.size).await.unwrap() == bytes);
}

async fn only_the_hide_that_was_read_is_relabelled(store: &dyn Store) {
    let first = store.put_hide(hide("h", b"text", 1)).await.unwrap();
    for (blob, stated) in [(first.blob, "text/csv"), (first.blob + 1, "text/html")] {
        let media_type = Some(stated.to_owned());
        let info = crate::store::HideInfo { blob, media_type, stored_at: 0, ..first.clone() };
        store.relabel_hide("h", info).await.unwrap();

        let kept = store.hide("h").await.unwrap().unwrap();
        assert_eq!((kept.media_type.as_deref(), kept.stored_at), (Some("text/csv"), 1));
    }
}

async fn plans_are_kept_by_digest(store: &dyn Store) {
    let plan =
        |digest: &str| Row::Plan { digest: digest.into(), plan: format!("{digest}\0").into() };
    let mark = |digest: &str, at| Row::Counter {
        name: format!("{PLAN_MARK}{digest}"),
        counter: Counter { value: 0, at },
    };
    for rows in [
        vec![plan("a"), plan("a"), mark("a", 2), mark("a", 2)],
        vec![plan("b"), plan("a"), plan("c"), mark("c", 1)],
    ] {
        store.put(WriteBatch { rows, ..WriteBatch::default() }).await.unwrap();
    }
    store.remove(vec![mark("a", 1), mark("c", 1)]).await.unwrap();
    for (digest, expected) in [("a", Some(b"a\0".into())), ("b", Some(b"b\0".into())), ("c", None)]
    {
        assert_eq!(store.plan(digest).await.unwrap(), expected);
    }
}
