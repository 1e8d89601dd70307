//! Reads a connection URL as `psql` does. The driver's own reader adds a `host` or `port` parameter to
//! those before the path instead of replacing them, and refuses the parameters for certificates.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

/// By libpq's keywords. Several hosts, or ports, have commas between them.
pub(crate) type Parameters = BTreeMap<String, String>;

/// An error never quotes the URL, which may have a password.
pub(crate) fn parse(url: &str) -> Result<Parameters, &'static str> {
    let rest = url.strip_prefix("postgres://").or(url.strip_prefix("postgresql://"));
    let rest = rest.ok_or("it has another scheme")?;
    let before_path = rest.split('/').next().unwrap_or_default();
    let login = before_path.rsplit_once('@').map(|(login, _)| login);
    let rest = login.map_or(rest, |login| &rest[login.len() + 1..]);
    let login = login.unwrap_or_default();
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (servers, database) = rest.split_once('/').unwrap_or((rest, ""));
    // Errors name the database, and here the rest of the password would stand in its place.
    if database.contains('@') {
        return Err("write a `/` in the password as %2F, and an `@` in the database as %40");
    }
    let (hosts, ports): (Vec<&str>, Vec<&str>) = servers.split(',').map(host_and_port).unzip();
    let (hosts, ports) = (hosts.join(","), ports.join(","));

    let mut pairs = vec![("user", user), ("password", password), ("dbname", database)];
    pairs.extend([("host", hosts.as_str()), ("port", ports.as_str())]);
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        pairs.push(match pair {
            "ssl=true" => ("sslmode", "require"),
            _ => pair.split_once('=').ok_or("a parameter has no `=`")?,
        });
    }
    let mut parameters = Parameters::new();
    for (key, value) in pairs.into_iter().filter(|(_, value)| !value.is_empty()) {
        parameters.insert(decode(key)?, decode(value)?);
    }
    Ok(parameters)
}

fn host_and_port(server: &str) -> (&str, &str) {
    match server.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((ipv6, rest)) => (ipv6, rest.strip_prefix(':').unwrap_or(rest)),
        None => server.split_once(':').unwrap_or((server, "")),
    }
}

fn decode(text: &str) -> Result<String, &'static str> {
    Ok(percent_decode_str(text).decode_utf8().or(Err("a `%` escape is not UTF-8"))?.into_owned())
}
