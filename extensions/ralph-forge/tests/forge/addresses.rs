use ralph_core::process::Environment;
use ralph_forge::{Address, Client, Forge, Kind};

fn git_url(url: &str, kind: Option<Kind>) -> String {
    Address::parse(url, kind).map_or_else(
        |error| error.to_string(),
        |address| Client::new(address, "t").login().unwrap().git_url,
    )
}

#[test]
fn every_way_to_write_a_remote_names_the_same_repository() {
    for url in [
        "https://github.com/me/it",
        "https://user:password@GitHub.com/me/it.git/\r\n",
        "http://github.com/me/it.git",
        "git@github.com:me/it.git",
        "ssh://git@ssh.github.com:443/me/it",
    ] {
        assert_eq!(git_url(url, None), "https://github.com/me/it.git");
    }
    assert_eq!(
        git_url("http://host:3000/git/me/it", Some(Kind::Gitea)),
        "http://host:3000/git/me/it.git"
    );
    assert!(git_url("https://github.com.example.com/me/it", None).contains("github or gitea"));
    for url in [
        "",
        "/srv/it.git",
        "file:///srv/me/it",
        "https://host/it",
        "https://host/../it",
        "https://host/me/it?x=1",
    ] {
        assert!(git_url(url, Some(Kind::Gitea)).contains("on no forge"), "{url}");
    }
}

#[tokio::test]
async fn a_token_is_taken_only_for_the_host_that_it_is_for() {
    let token = async |url: &str, kind: Kind, vars: &[(&str, &str)]| {
        let client = Client::of_url(
            url,
            Some(kind),
            &Environment::from_vars(vars.iter().copied().chain([("PATH", "/none")])),
        )
        .await;
        client.map_or_else(|error| error.to_string(), |client| client.login().unwrap().token)
    };
    let (public, own) = ("https://github.com/me/it", "https://example.com/me/it");
    assert_eq!(token(public, Kind::GitHub, &[("GH_TOKEN", "gh")]).await, "gh");
    assert_eq!(
        token(public, Kind::GitHub, &[("GH_TOKEN", "gh"), ("RALPH_FORGE_TOKEN", "ours\r\n")]).await,
        "ours"
    );
    assert_eq!(
        token(own, Kind::GitHub, &[("GH_TOKEN", "gh"), ("GH_ENTERPRISE_TOKEN", "ghe")]).await,
        "ghe"
    );
    assert_eq!(token(own, Kind::Gitea, &[("GITEA_TOKEN", "tea")]).await, "tea");
    let for_others = [
        ("GITHUB_TOKEN", "gh"),
        ("GITEA_TOKEN", "tea"),
        ("GITEA_INSTANCE_URL", "https://other.example"),
    ];
    for kind in [Kind::GitHub, Kind::Gitea] {
        assert!(token(own, kind, &for_others).await.contains("set RALPH_FORGE_TOKEN"));
    }
}
