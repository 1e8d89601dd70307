//! The store against a real PostgreSQL, which `scripts/install-servers` installs.
#![allow(clippy::unwrap_used)]

use std::time::Duration;

use ralph_core::run::{Record, RunId};
use ralph_core::store::{Artifact, StateStore, StoreError};
use ralph_core::testing::{History, Turn, conformance};
use ralph_servers::Postgres;
use ralph_store_postgres::PostgresStore;
use tokio::net::{TcpListener, TcpStream};
use tokio_postgres::NoTls;

async fn start() -> (Postgres, PostgresStore) {
    let server = Postgres::start().await.unwrap();
    let store = PostgresStore::connect(&server.url()).await.unwrap();
    (server, store)
}

async fn refusal(url: &str) -> String {
    PostgresStore::connect(url).await.unwrap_err().to_string()
}

/// Runs `sql` as the database's owner would, and returns the number of its rows.
async fn execute(server: &Postgres, sql: &str) -> u64 {
    let (client, connection) = tokio_postgres::connect(&server.url(), NoTls).await.unwrap();
    tokio::spawn(connection);
    client.execute(sql, &[]).await.unwrap()
}

/// A run whose agent has printed a NUL, which `jsonb` would refuse.
fn history() -> (RunId, Vec<Record>) {
    let history = History::new().turns(2, Turn::new().say("a\0b"));
    (history.state().id().clone(), history.records())
}

async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_mins(1), work).await.unwrap()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}

#[tokio::test]
async fn it_conforms() {
    let (_server, store) = start().await;
    let dir = tempfile::tempdir().unwrap();
    assert_eq!(conformance::store(|| store.clone().scratch_under(dir.path())).await, [""; 0]);
}

#[tokio::test]
async fn messages_that_are_posted_at_once_are_all_kept() {
    let ((_server, store), (run, records)) = (start().await, history());
    store.open(&run).await.unwrap().append(&records[0]).await.unwrap();
    let mut posts = tokio::task::JoinSet::new();
    for number in 0..20 {
        let (store, run) = (store.clone(), run.clone());
        let message = ralph_core::run::Message::tell(&format!("number {number}")).unwrap();
        posts.spawn(async move { store.post(&run, &message).await.unwrap() });
    }
    posts.join_all().await;
    assert_eq!(store.inbox(&run, 0).await.unwrap().len(), 20);
    assert_eq!(store.inbox(&run, 15).await.unwrap().len(), 5);
}

#[tokio::test]
async fn a_large_artifact_can_be_read_from_any_offset() {
    let ((_server, store), (run, records)) = (start().await, history());
    let bytes: Vec<u8> = (0..2_500_000_u32).map(|number| (number % 251) as u8).collect();
    let artifact = Artifact::new(&run, 1, Artifact::TRANSCRIPT);
    let mut journal = store.open(&run).await.unwrap();
    journal.append(&records[0]).await.unwrap();
    journal.write(&artifact, &bytes[..10]).await.unwrap();
    drop(journal);
    store.open(&run).await.unwrap().write(&artifact, &bytes[10..]).await.unwrap();

    for offset in [0, 5, 1 << 20, bytes.len()] {
        let mut read: Vec<u8> = Vec::new();
        loop {
            let more = store.read(&artifact, (offset + read.len()) as u64).await.unwrap();
            if more.is_empty() {
                break;
            }
            read.extend(more);
        }
        assert!(read == bytes[offset..], "from {offset}");
    }
}

#[tokio::test]
async fn a_writer_that_has_been_replaced_writes_nothing() {
    let ((server, store), (run, records)) = (start().await, history());
    // With this lease it does not notice by itself that its connection has ended.
    let mut stale = store.clone().lease(Duration::from_hours(1)).open(&run).await.unwrap();
    stale.append(&records[0]).await.unwrap();
    assert!(store.is_live(&run).await.unwrap());
    let end = "SELECT pg_terminate_backend(pid, 60000) FROM pg_locks WHERE locktype = 'advisory'";
    assert_eq!(execute(&server, end).await, 1);
    assert!(!store.is_live(&run).await.unwrap());

    let lost = store.lost(&run);
    let mut second = store.open(&run).await.unwrap();
    let artifact = Artifact::new(&run, 1, Artifact::TRANSCRIPT);
    assert!(matches!(stale.append(&records[1]).await, Err(StoreError::Stale(_))));
    assert!(matches!(stale.write(&artifact, b"late").await, Err(StoreError::Stale(_))));
    assert!(matches!(stale.discard().await, Err(StoreError::Stale(_))));
    soon(lost).await;
    assert_eq!(store.load(&run).await.unwrap().len(), 1);
    assert_eq!(store.read(&artifact, 0).await.unwrap(), b"");
    second.append(&records[1]).await.unwrap();
}

#[tokio::test]
async fn a_writer_keeps_its_run_through_a_restart_of_the_server() {
    let ((mut server, store), (run, records)) = (start().await, history());
    let mut journal = store.open(&run).await.unwrap();
    journal.append(&records[0]).await.unwrap();
    server.stop().await.unwrap();
    assert_has(&store.load(&run).await.unwrap_err().to_string(), "PostgreSQL at 127.0.0.1:");

    let (appended, started) = tokio::join!(journal.append(&records[1]), server.start_again());
    started.unwrap();
    appended.unwrap();
    for record in &records[2..] {
        journal.append(record).await.unwrap();
    }
    assert_eq!(store.state(&run).await.unwrap().attempts()[1].message, "a\0b");
    assert!(matches!(store.open(&run).await, Err(StoreError::Locked(_))));
}

#[tokio::test]
async fn a_quiet_writer_hears_that_the_server_is_gone_for_good() {
    let ((mut server, store), (run, _)) = (start().await, history());
    let store = store.lease(Duration::from_secs(1)).patience(Duration::ZERO);
    let lost = store.lost(&run);
    let mut journal = store.open(&run).await.unwrap();
    server.stop().await.unwrap();
    soon(lost).await;
    assert!(journal.append(&history().1[0]).await.is_err());
}

#[tokio::test]
async fn errors_name_the_server_and_never_the_password() {
    let (mut server, store) = start().await;
    let url = server.url();
    let (login, place) = url.rsplit_once('@').unwrap();
    let password = login.rsplit(':').next().unwrap();
    assert!(!format!("{store:?}").contains(password));

    let wrong = refusal(&format!("{login}x@{place}")).await;
    assert_has(&wrong, "password authentication failed");
    assert_has(&wrong, place);
    let mut errors = vec![wrong];
    for bad in [
        format!("{login}@127.0.0.1:port/db"),
        format!("{url}?sslmode=sometimes"),
        format!("{url}?colour=blue"),
        url.replace("postgres:", "mysql:"),
        format!("host=127.0.0.1 password={password}"),
    ] {
        errors.push(refusal(&bad).await);
    }
    server.stop().await.unwrap();
    errors.push(refusal(&url).await);
    assert_has(errors.last().unwrap(), "refused");
    assert!(errors.iter().all(|error| !error.contains(password)), "{errors:#?}");
}

#[tokio::test]
async fn many_can_create_the_tables_at_once_and_newer_ones_are_refused() {
    let server = Postgres::start().await.unwrap();
    let url = server.url();
    let connect = || PostgresStore::connect(&url);
    tokio::try_join!(connect(), connect(), connect(), connect()).unwrap();
    assert_eq!(
        execute(&server, "UPDATE ralph_version SET version = 99 WHERE version = 1").await,
        1
    );
    assert_has(&refusal(&url).await, "version 99, and this release reads up to 1; upgrade");
}

#[tokio::test]
async fn tls_is_required_and_verified_as_the_address_says() {
    let (mut server, _) = start().await;
    let url = server.url();
    assert_has(&refusal(&format!("{url}?sslmode=require")).await, "does not support TLS");

    let certify = || rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (ours, dir) = (certify(), tempfile::tempdir().unwrap());
    server.use_tls(&ours.cert.pem(), &ours.signing_key.serialize_pem()).await.unwrap();
    let trusting = |name: &str, pem: String| {
        std::fs::write(dir.path().join(name), pem).unwrap();
        format!("{url}?sslmode=verify-full&sslrootcert={}", dir.path().join(name).display())
    };
    assert_has(&refusal(&trusting("other", certify().cert.pem())).await, "certificate");
    assert_has(&refusal(&trusting("empty", String::new())).await, "no certificate to trust");

    let (run, mut stores) = (history().0, Vec::new());
    for url in [trusting("ours", ours.cert.pem()), format!("{url}?sslmode=require"), url.clone()] {
        let store = PostgresStore::connect(&url).await.unwrap();
        assert!(store.load(&run).await.unwrap().is_empty());
        stores.push(store);
    }
    let by_name = |url: String| url.replace("127.0.0.1", "localhost") + "&hostaddr=127.0.0.1";
    let misnamed = by_name(trusting("ours", ours.cert.pem()));
    assert_has(&refusal(&misnamed).await, "not valid for name");
    let foreign = by_name(trusting("other", certify().cert.pem()));
    assert_has(&refusal(&foreign.replace("verify-full", "verify-ca")).await, "certificate");
    std::fs::write(dir.path().join("key"), ours.signing_key.serialize_pem()).unwrap();
    let files = format!("&sslcert={0}/ours&sslkey={0}/key", dir.path().display());
    let known = misnamed.replace("verify-full", "verify-ca") + &files;
    let known = PostgresStore::connect(&known).await.unwrap();
    assert!(known.load(&run).await.unwrap().is_empty());
    assert!(execute(&server, "SELECT FROM pg_stat_ssl WHERE client_dn IS NOT NULL").await >= 1);

    let ours = "SELECT FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'ralph'";
    assert!(execute(&server, &format!("{ours} AND ssl")).await >= 3);
    assert_eq!(execute(&server, &format!("{ours} AND NOT ssl")).await, 0);
}

/// The parts of the server's URL: the password, and the port.
fn password_and_port(server: &Postgres) -> (String, String) {
    let url = server.url();
    let parts: Vec<&str> = url.split([':', '@', '/']).collect();
    (parts[4].into(), parts[6].into())
}

#[tokio::test]
async fn a_password_with_a_slash_is_refused_and_not_shown() {
    let said = refusal("postgres://127.0.0.1:1/dummy@127.0.0.1/postgres").await;
    assert!(said.contains("%2F") && !said.contains("dummy"), "{said}");
}

#[tokio::test]
async fn the_urls_that_psql_takes_work() {
    let server = Postgres::start().await.unwrap();
    let ((password, port), socket) = (password_and_port(&server), server.socket_dir());
    let (login, socket) = (format!("ralph:{password}"), socket.to_str().unwrap());
    for url in [
        format!(
            "postgresql://{login}@127.0.0.1:1,127.0.0.1:{port}/postgres?target_session_attrs=primary"
        ),
        format!("postgres://{login}@/postgres?host={socket}&port={port}&sslmode=require"),
        format!("postgres://{login}@{}:{port}/postgres", socket.replace('/', "%2F")),
        format!("postgres://{login}@[::1]:1/other?host=127.0.0.1&port={port}&dbname=postgres"),
        format!(
            "postgres:///postgres?hostaddr=127.0.0.1&port={port}&user=ralph&password={password}"
        ),
        format!(
            "{}?application_name=it's%20me@home%5C&keepalives_count=2&gssencmode=disable",
            server.url()
        ),
    ] {
        let store = PostgresStore::connect(&url).await.unwrap_or_else(|why| panic!("{url}: {why}"));
        assert_eq!(store.runs().await.unwrap(), []);
    }
    assert_has(&refusal(&format!("{}?sslcrl=revoked", server.url())).await, "sslcrl");
}

#[tokio::test]
async fn connections_that_are_dropped_silently_are_replaced() {
    let (server, (run, records)) = (Postgres::start().await.unwrap(), history());
    let (port, router) =
        (password_and_port(&server).1, TcpListener::bind("127.0.0.1:0").await.unwrap());
    let url = server
        .url()
        .replace(&format!("127.0.0.1:{port}"), &router.local_addr().unwrap().to_string());
    let forget = tokio::sync::watch::Sender::new(());
    let forgetting = forget.clone();
    tokio::spawn(async move {
        loop {
            let (mut client, _) = router.accept().await.unwrap();
            let mut server = TcpStream::connect(format!("127.0.0.1:{port}")).await.unwrap();
            let mut forgotten = forgetting.subscribe();
            tokio::spawn(async move {
                tokio::select! {
                    biased;
                    _ = forgotten.changed() => std::future::pending().await,
                    _ = tokio::io::copy_bidirectional(&mut client, &mut server) => {}
                }
            });
        }
    });
    let store = PostgresStore::connect(&url).await.unwrap().lease(Duration::from_secs(3));
    let mut journal = store.open(&run).await.unwrap();
    journal.append(&records[0]).await.unwrap();
    assert_eq!(store.load(&run).await.unwrap().len(), 1);

    forget.send_replace(());
    soon(journal.append(&records[1])).await.unwrap();
    assert_eq!(store.load(&run).await.unwrap().len(), 2);
}

#[tokio::test]
async fn of_two_changes_to_a_label_only_the_first_is_stored() {
    let ((_server, store), (run, _)) = (start().await, history());
    for value in [1, 2] {
        let first = store.label_to_change::<u32>(&run, "cap").await.unwrap();
        let second = store.label_to_change::<u32>(&run, "cap").await.unwrap();
        assert!(first.compare_and_swap(&value).await.unwrap());
        assert!(!second.compare_and_swap(&9).await.unwrap());
        assert_eq!(store.label(&run, "cap").await.unwrap(), Some(value));
    }
}
