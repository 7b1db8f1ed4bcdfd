//! The store's costs at the sizes that it is built for: `cargo bench -p threadkeep-store`.

use std::error::Error;
use std::path::Path;
use std::time::{Duration, Instant};

use threadkeep_store::{Append, Archived, ListQuery, SortKey, Store, ThreadSummary, UsageRecord};
use tokio::task::JoinSet;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let scratch = || tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"));
    long_thread(scratch()?.path()).await?;
    listing(scratch()?.path()).await?;
    searching(scratch()?.path()).await
}

/// Prints the median and the slowest.
fn report(what: &str, mut times: Vec<Duration>) {
    times.sort();
    let ms = |index: usize| times[index].as_secs_f64() * 1000.0;
    println!("  {what:44}{:9.3} ms, at most {:.3}", ms(times.len() / 2), ms(times.len() - 1));
}

fn measure<T>(what: &str, mut work: impl FnMut() -> threadkeep_store::Result<T>) -> Result {
    let mut times = Vec::new();
    for _ in 0..15 {
        let start = Instant::now();
        let outcome = work()?;
        times.push(start.elapsed());
        drop(outcome);
    }
    report(what, times);
    Ok(())
}

async fn timed<T>(work: impl Future<Output = threadkeep_store::Result<T>>) -> Result<Duration> {
    let start = Instant::now();
    work.await?;
    Ok(start.elapsed())
}

fn id(n: u64) -> String {
    format!("{:08x}-0000-7000-8000-{n:012x}", n * 7919)
}

fn first_append(n: u64) -> Append {
    let summary = ThreadSummary {
        id: id(n),
        preview: format!("Find out why test {n} fails on the build server and fix it"),
        cwd: format!("/home/user/projects/project-{}", n % 500),
        model_provider: "openai".into(),
        source: if n.is_multiple_of(10_000) { "vscode" } else { "exec" }.into(),
        created_at_ms: n as i64,
        updated_at_ms: (n * 7919 % 100_003) as i64,
        extra: "x".repeat(150),
        ..ThreadSummary::default()
    };
    Append { thread: id(n), entries: vec![b"{}".into()], summary: Some(summary), ..Append::default() }
}

async fn fill(store: &Store, appends: impl Iterator<Item = Append>) -> Result {
    let mut running = JoinSet::new();
    for append in appends {
        let store = store.clone();
        running.spawn(async move { store.append(append).await });
        if running.len() > 100 {
            running.join_next().await.transpose()?.transpose()?;
        }
    }
    Ok(running.join_all().await.into_iter().collect::<threadkeep_store::Result<()>>()?)
}

/// What this process has caused to be written, where Linux says.
fn written_bytes() -> Option<u64> {
    let io = std::fs::read_to_string("/proc/self/io").ok()?;
    io.lines().find_map(|line| line.strip_prefix("write_bytes: "))?.parse().ok()
}

async fn long_thread(home: &Path) -> Result {
    println!("A thread of 160 steps, each three appends and 7 kB of output");
    let path = home.join("store.db");
    let store = Store::open(&path)?;
    let mut summary = first_append(0).summary.unwrap_or_default();
    let mut lines: Vec<_> =
        (0..150).map(|n| format!("    let value_{n} = compute({}, &state);\\n", n * 7919)).collect();
    let mut random = fastrand::Rng::with_seed(1);
    let next = |seq, entry: Vec<u8>| Append {
        thread: id(0),
        first_seq: seq,
        entries: vec![entry],
        ..Append::default()
    };
    let mut small = || (0..400).map(|_| random.alphanumeric() as u8).collect::<Vec<_>>();
    let (written, mut times) = (written_bytes(), Vec::new());
    for step in 0..160 {
        fastrand::Rng::with_seed(step).shuffle(&mut lines);
        summary.updated_at_ms += 1;
        let usage = vec![UsageRecord { turn: id(step), model: "gpt".into(), ..UsageRecord::default() }];
        for append in [
            Append { usage, summary: Some(summary.clone()), ..next(step * 3, small()) },
            Append { search: vec!["shuf source.txt".into()], ..next(step * 3 + 1, small()) },
            next(step * 3 + 2, lines.concat().into()),
        ] {
            times.push(timed(store.append(append)).await?);
        }
    }
    let sizes = store.sizes()?;
    println!("  {:44}{:9.2} MB", "stored, with the WAL", (sizes.file_bytes + sizes.wal_bytes) as f64 / 1e6);
    if let Some((before, after)) = written.zip(written_bytes()) {
        println!("  {:44}{:9.2} MB", "written", (after - before) as f64 / 1e6);
    }
    report("append", std::mem::take(&mut times));
    measure("read the log", || store.read_log(&id(0), |_, _| {}))?;
    let mut seqs = 480..;
    for seq in seqs.by_ref().take(50) {
        times.push(timed(store.append(Append { sync: true, ..next(seq, small()) })).await?);
    }
    report("synced append", std::mem::take(&mut times));

    let (mut noise, other) = (vec![0; 64 << 20], store.clone());
    fastrand::fill(&mut noise);
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    let bulk = std::thread::spawn(move || runtime.block_on(other.put_blob("other", &noise)));
    for seq in seqs.take_while(|_| !bulk.is_finished()) {
        std::thread::sleep(Duration::from_millis(2));
        times.push(timed(store.append(next(seq, small()))).await?);
    }
    bulk.join().map_err(|_| "storing the blob panicked")??;
    report("append while a 64 MB blob is stored", times);
    drop(store);
    measure("open", || Store::open(&path))
}

async fn listing(home: &Path) -> Result {
    println!("Listing 25 of 100,000 threads");
    let store = Store::open(home.join("store.db"))?;
    fill(&store, (0..100_000).map(first_append)).await?;
    let all = ListQuery::default;
    let cwds = |count| (0..count).map(|n| format!("/home/user/projects/project-{n}")).collect();
    for (what, query) in [
        ("newest", all()),
        ("last updated", ListQuery { sort: SortKey::UpdatedAt, ..all() }),
        ("from a cursor half way", ListQuery { cursor: Some(format!("50000:{}", id(50_000))), ..all() }),
        ("in one directory", ListQuery { cwds: cwds(1), sort: SortKey::UpdatedAt, ..all() }),
        ("in three directories", ListQuery { cwds: cwds(3), ..all() }),
        (
            "by id prefix",
            ListQuery { id_prefix: Some(id(777)[..8].into()), archived: Archived::Either, ..all() },
        ),
        ("of a source that 10 have", ListQuery { sources: vec!["vscode".into()], ..all() }),
        ("with a title that one has", ListQuery { title_contains: Some("test 777 ".into()), ..all() }),
    ] {
        assert!(!store.list(&query)?.items.is_empty());
        measure(what, || store.list(&query))?;
    }
    Ok(())
}

/// The word of each rank in a vocabulary of 50,000.
fn word(rank: u64) -> String {
    let mut random = fastrand::Rng::with_seed(rank);
    (0..3 + rank.ilog10() * 3 / 2).map(|_| random.lowercase()).collect()
}

async fn searching(home: &Path) -> Result {
    println!("Searching 10,000 threads, each 30 texts of 30 words");
    let store = Store::open(home.join("store.db"))?;
    let mut random = fastrand::Rng::with_seed(1);
    // A word's frequency falls with its rank, as in real text.
    let mut text = || (0..30).map(|_| word(50_000f64.powf(random.f64()) as u64) + " ").collect::<String>();
    let threads = (0..10_000).map(|n| {
        let mut search: Vec<_> = (0..30).map(|_| text()).collect();
        search[20] += if n == 77 { "parseHttpReply 数据库的锁" } else { "" };
        Append { search, ..first_append(n) }
    });
    fill(&store, threads).await?;
    // Closing waits for the index to catch up.
    drop(store);
    let store = Store::open(home.join("store.db"))?;
    let query = ListQuery::default();
    for (what, term) in [
        ("the commonest word", word(1)),
        ("a word in one thread of 10", word(800)),
        ("a word in one thread of 500", word(40_000)),
        ("a word in one thread", "httpreply".into()),
        ("Chinese in one thread", "数据库".into()),
        ("a common word and a rare one", format!("{} httpreply", word(1))),
        ("four common words", [10, 11, 12, 13].map(word).join(" ")),
        ("one letter", "q".into()),
    ] {
        assert!(!store.search(&term, &query)?.items.is_empty());
        measure(what, || store.search(&term, &query))?;
    }
    let never_together = [10, 11, 12, 13, 14, 15, 16, 17].map(word).join(" ");
    measure("eight common words that never meet", || store.search(&never_together, &query))?;
    measure("punctuation that no thread has", || store.search("<=>", &query))?;
    let mut times = Vec::new();
    for n in 0..5 {
        times.push(timed(store.delete(&id(n * 1000))).await?);
    }
    report("delete a thread", times);
    store.append(Append { search: (0..1000).map(|_| text()).collect(), ..first_append(10_000) }).await?;
    drop(store);
    let store = Store::open(home.join("store.db"))?;
    let other = store.clone();
    let deletion = tokio::spawn(async move {
        let start = Instant::now();
        other.delete(&id(10_000)).await.map(|_| start.elapsed())
    });
    let mut waits = Vec::new();
    for first_seq in (1..).take_while(|_| !deletion.is_finished()) {
        std::thread::sleep(Duration::from_millis(2));
        waits.push(timed(store.append(Append { first_seq, ..first_append(1) })).await?);
    }
    report("delete a thread of 1,000 texts", vec![deletion.await??]);
    report("append to another meanwhile", waits);
    Ok(())
}
