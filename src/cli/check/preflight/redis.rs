//! Redis: reaching each node, permissions, eviction, and the ways to find hot keys.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;

use super::acl::{Acl, Demand, Deployment, Dialect, key_rule, word};
use super::outlook::Server;
use super::permissions::{self, Permissions};
use super::{Findings, JobNeeds, Level};
use crate::format::bytes;
use crate::store::{Failure, Info, Node, Role, Store, StoreError, Transport};
use crate::text::printable;

const OLDEST_TESTED: [u32; 2] = [6, 2];
const APPLY_THE_ACL: &str = "apply the ACL below, on every node";

pub struct Verdict {
    pub acl: String,
    /// Every primary answers, and allows what the jobs cannot do without.
    pub is_usable: bool,
    /// `None` if no primary could be asked.
    pub server: Option<Server>,
}

struct Visited {
    node: Node,
    role: Role,
    subject: String,
    /// Empty if INFO is denied.
    info: Info,
    permissions: Permissions,
}

pub async fn check(store: &Store, jobs: &[JobNeeds], findings: &mut Findings) -> Verdict {
    let store = store.with_patience(Duration::ZERO);
    let topology = store.topology().await;
    let deployment = Deployment {
        namespace: store.namespace(),
        may_be_cluster: topology.as_ref().map_or(true, |topology| topology.is_cluster()),
        database_number: store.database_number(),
    };
    let acl = Acl::for_jobs(jobs, &deployment);
    let listed = match topology {
        Ok(_) => store.nodes().await,
        Err(error) => Err(error),
    };
    let nodes = listed.unwrap_or_else(|error| {
        findings.problem("redis", &error, remedy(&error));
        Vec::new()
    });

    let mut visited = Vec::new();
    let visits = join_all(nodes.iter().map(|(node, role)| visit(node, *role, &acl, store.namespace()))).await;
    for ((_, role), visit) in nodes.iter().zip(visits) {
        match visit {
            Ok(node) => visited.push(node),
            Err(error) => findings.add(level_on(*role), "redis", &error, remedy(&error)),
        }
    }
    if visited.is_empty() {
        return Verdict { acl: acl.command(&Dialect::common(&acl)), is_usable: false, server: None };
    }
    let dialect = Dialect {
        lacks: visited.iter().flat_map(|node| &node.permissions.lacks).copied().collect(),
        has_read_only_keys: visited.iter().all(|node| node.permissions.has_read_only_keys),
    };
    visited.iter().for_each(|node| describe(node, findings));
    check_permissions(&visited, &acl, &dialect, findings);
    let is_usable = findings.0.iter().all(|finding| finding.level != Level::Problem);
    check_eviction(&store, &visited, jobs, findings).await;
    let mut shows_hot_keys = true;
    if jobs.iter().any(|job| job.kind == "hotkeys") {
        visited.iter().for_each(|node| shows_hot_keys &= check_hot_key_methods(node, &acl, findings));
    }
    let unreached = store.unreached_replicas().await;
    if !unreached.is_empty() {
        let text = format!(
            "the replicas at {} are out of our reach, so their reads are not counted",
            unreached.join(", ")
        );
        let remedy = "give their addresses in replicas under [redis], or set replicas = [] to ignore them";
        findings.warn("redis", text, remedy);
    }
    let primaries = || visited.iter().filter(|visited| visited.role == Role::Primary);
    let all_answer = primaries().count() == nodes.iter().filter(|(_, role)| *role == Role::Primary).count();
    let refused = primaries().flat_map(|node| node.permissions.lacks.iter().chain(&node.permissions.denied));
    let server = Server {
        // Only a server that sends ASK needs it, and such a server has it.
        refuses: refused.copied().filter(|command| *command != "asking").collect(),
        infos: primaries().map(|node| node.info.clone()).collect(),
        is_sharded_endpoint: !deployment.may_be_cluster && store.keeps_slots_apart().await.unwrap_or(false),
        shows_hot_keys,
        has_unreached_replicas: !unreached.is_empty(),
    };
    Verdict { acl: acl.command(&dialect), is_usable, server: all_answer.then_some(server) }
}

/// Jobs only look at replicas.
fn level_on(role: Role) -> Level {
    if role == Role::Primary { Level::Problem } else { Level::Warning }
}

async fn visit(node: &Node, role: Role, acl: &Acl, namespace: &str) -> Result<Visited, StoreError> {
    let permissions = permissions::ask(node, acl, namespace).await?;
    let info = match permissions.refuses("info") {
        true => Info::default(),
        false => node.info("server memory replication stats keyspace").await?,
    };
    Ok(Visited { node: node.clone(), role, subject: format!("redis {}", node.name()), info, permissions })
}

fn remedy(error: &StoreError) -> &'static str {
    let text = error.to_string().to_lowercase();
    match error.failure {
        _ if text.contains("announces this address") && !text.contains("certificate") => {
            "the servers announce addresses that this host cannot reach: set cluster-announce-ip and \
             cluster-announce-port (with sentinels, replica-announce-ip), or run cacheopsd in their network"
        }
        _ if text.contains("certificaterequired") || text.contains("certificate required") => {
            "the server wants a client certificate: set tls_cert_file and tls_key_file under [redis]"
        }
        _ if text.contains("notvalidforname") || text.contains("not valid for name") => {
            "put a name that the server's certificate lists in the URL"
        }
        _ if text.contains("certificate") => {
            "set tls_ca_file under [redis] to the authority that signed the server's certificate, or to that certificate itself"
        }
        _ if text.contains("connection refused") || text.contains("no such file") => {
            "nothing listens there: start Redis, or correct url under [redis]"
        }
        _ if text.contains("lookup address") => "correct the host name in url under [redis]",
        Failure::Authentication => {
            "correct username and password_file under [redis]; the ACL below makes a user if there is none"
        }
        Failure::Denied => APPLY_THE_ACL,
        Failure::Unreachable => {
            "check the address and any firewall; a server with TLS needs rediss://, and one without redis://"
        }
        Failure::Unavailable | Failure::OutOfMemory => "try again once the server is serving",
        _ => "correct the [redis] table",
    }
}

fn describe(visited: &Visited, findings: &mut Findings) {
    let Visited { node, role, subject, info, .. } = visited;
    if *role == Role::Primary && info.text("role") == Some("slave") {
        let remedy = "point url at the primary, or give the sentinels in urls with sentinel_master";
        return findings.problem(subject, "it is a replica, which takes no writes", remedy);
    }
    let version = |name, field| info.text(field).map(|version| format!("{name} {version}"));
    let transport = match node.transport() {
        Transport::Tls => "TLS",
        Transport::UncheckedTls => "unchecked TLS",
        Transport::UnixSocket => "Unix socket",
        Transport::Tcp => "no TLS",
    };
    let facts = [
        version("Valkey", "valkey_version").or_else(|| version("Redis", "redis_version")),
        Some(if *role == Role::Primary { "primary" } else { "replica" }.to_owned()),
        Some(transport.to_owned()),
        info.max_memory().map(|limit| format!("maxmemory {}", bytes(limit))),
        info.max_memory().and(info.text("maxmemory_policy")).map(str::to_owned),
    ];
    findings.ok(subject, facts.into_iter().flatten().collect::<Vec<_>>().join(", "));
    let version = info.text("redis_version").unwrap_or_default();
    let numbers: Vec<u32> = version.split('.').map_while(|number| number.parse().ok()).collect();
    if numbers.len() > 1 && numbers[..] < OLDEST_TESTED[..] {
        // Before Redis 6 there is no ACL, no BITFIELD_RO and no client tracking.
        let level = if numbers[0] < OLDEST_TESTED[0] { level_on(*role) } else { Level::Warning };
        let text = format!("Redis {version} is too old: cacheopsd is made for 6.2 and later");
        findings.add(level, subject, text, "upgrade the server");
    }
}

/// Nodes that answer alike, as they should, are reported once.
fn check_permissions(visited: &[Visited], acl: &Acl, dialect: &Dialect, findings: &mut Findings) {
    if visited.iter().all(|node| node.permissions == visited[0].permissions) {
        return judge(&visited[0].permissions, "redis", Level::Problem, acl, dialect, findings);
    }
    for node in visited {
        judge(&node.permissions, &node.subject, level_on(node.role), acl, dialect, findings);
    }
}

fn judge(
    found: &Permissions,
    subject: &str,
    worst: Level,
    acl: &Acl,
    dialect: &Dialect,
    findings: &mut Findings,
) {
    let before = findings.0.len();
    let commands = |names: &BTreeSet<&'static str>, required: bool| {
        let matching = names.iter().map(|name| (name.to_string(), &acl.commands[name]));
        listed(matching.filter(|(_, demand)| demand.is_required() == required))
    };
    if let Some((names, jobs)) =
        commands(&found.lacks.iter().copied().filter(|name| *name != "asking").collect(), true)
    {
        let remedy = "use a server or a module that has it, undo any rename-command, or change the job";
        findings.add_for(jobs, worst, subject, format!("the server does not have {names}"), remedy);
    }
    if let Some((names, jobs)) = commands(&found.denied, true) {
        findings.add_for(jobs, worst, subject, format!("this user may not run {names}"), APPLY_THE_ACL);
    }
    let closed = found.closed.iter().map(|pattern| (key_rule(pattern, dialect), &acl.keys[pattern]));
    if let Some((rules, jobs)) = listed(closed) {
        findings.add_for(jobs, worst, subject, format!("this user lacks the keys {rules}"), APPLY_THE_ACL);
    }
    if let Some((names, jobs)) = commands(&found.denied, false) {
        let text = format!("this user may not run {names} (used where allowed by {})", jobs.join(", "));
        findings.warn(subject, text, APPLY_THE_ACL);
    }
    if found.is_channel_closed {
        let text =
            format!("this user may not publish to {}, so readers must poll for hot keys", word(&acl.channel));
        findings.warn(subject, text, APPLY_THE_ACL);
    }
    if !found.untested.is_empty() {
        let names = found.untested.iter().copied().collect::<Vec<_>>().join(", ");
        findings.warn(subject, format!("without MULTI, {names} cannot be tested"), APPLY_THE_ACL);
    }
    if findings.0.len() == before {
        findings.ok(subject, "this user may do all that the jobs need");
    }
}

/// The names, and whoever asks for any of them.
fn listed<'a>(items: impl Iterator<Item = (String, &'a Demand)>) -> Option<(String, Vec<String>)> {
    let (names, demands): (Vec<String>, Vec<&Demand>) = items.unzip();
    let askers =
        |demand: &&'a Demand| if demand.is_required() { &demand.required_by } else { &demand.wanted_by };
    let askers: BTreeSet<&str> = demands.iter().flat_map(askers).map(String::as_str).collect();
    (!names.is_empty()).then(|| (names.join(", "), askers.into_iter().map(str::to_owned).collect()))
}

async fn check_eviction(store: &Store, visited: &[Visited], jobs: &[JobNeeds], findings: &mut Findings) {
    let Ok(topology) = store.topology().await else { return };
    for job in jobs {
        for key in &job.needs.must_not_be_evicted {
            let owner = visited.iter().find(|visited| visited.node == *topology.primary_of(key));
            let policy =
                owner.and_then(|owner| owner.info.max_memory().and(owner.info.text("maxmemory_policy")));
            let Some(policy) = policy.and_then(|policy| policy.strip_prefix("allkeys-")) else { continue };
            let exists = store.run(key, ::redis::cmd("EXISTS").arg(key).take()).await.unwrap_or(false);
            findings.add(
                if job.is_scheduled || exists { Level::Problem } else { Level::Warning },
                &format!("job {}", job.name),
                format!(
                    "maxmemory-policy allkeys-{policy} can evict {}, and real rows are rejected until it is back",
                    printable(key)
                ),
                format!("set maxmemory-policy to volatile-{policy}, which spares keys without a TTL"),
            );
        }
    }
}

/// False for a primary on which no method works.
fn check_hot_key_methods(visited: &Visited, acl: &Acl, findings: &mut Findings) -> bool {
    let Visited { role, subject, info, permissions, .. } = visited;
    let obstacle = |commands: &[&str]| {
        commands.iter().find_map(|command| match command {
            _ if !acl.commands.contains_key(command) => Some("not the job's method".to_owned()),
            _ if permissions.lacks.contains(command) => Some(format!("the server has no {command}")),
            _ if permissions.denied.contains(command) => Some(format!("{command} is denied")),
            _ => permissions.untested.contains(command).then(|| "untested".to_owned()),
        })
    };
    let unless = |holds: bool, why: &str| (!holds).then(|| why.to_owned());
    let is_lfu = info.text("maxmemory_policy").is_some_and(|policy| policy.ends_with("lfu"));
    let is_valkey = info.text("valkey_version").is_some();
    let methods = [
        ("native", obstacle(&["hotkeys"]).or(unless(!is_valkey, "Valkey's HOTKEYS is another command"))),
        (
            "monitor",
            obstacle(&["monitor", "wait"]).or(unless(*role == Role::Primary, "only with monitor_replicas")),
        ),
        ("lfu", obstacle(&["object|freq", "scan"]).or(unless(is_lfu, "maxmemory-policy is not LFU"))),
    ];
    let verdicts = methods.iter().map(|(name, obstacle)| match obstacle {
        None => format!("{name} yes"),
        Some(why) => format!("{name} no ({why})"),
    });
    let text = format!("hot-key methods: {}", verdicts.collect::<Vec<_>>().join(", "));
    let is_enough = *role == Role::Replica || methods.iter().any(|(_, obstacle)| obstacle.is_none());
    if is_enough {
        findings.ok(subject, text);
    } else {
        let remedy =
            "allow MONITOR and WAIT, or use an LFU maxmemory-policy; until then its hot keys are unknown";
        findings.warn(subject, text, remedy);
    }
    is_enough
}
