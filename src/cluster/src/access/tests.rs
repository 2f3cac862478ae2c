use Operation::*;
use Pattern::*;
use Permission::*;
use ResourceKind::Topic;

use super::*;

const ANN: Requester =
    Requester { principal: "User:ann", address: std::net::IpAddr::V6(std::net::Ipv6Addr::LOCALHOST) };

fn acl(permission: Permission, operation: Operation, pattern: Pattern, name: &str) -> Acl {
    let (name, principal, host) = (name.into(), ANN.principal.into(), "*".into());
    Acl { kind: Topic, pattern, name, principal, host, operation, permission }
}

fn acls(list: impl IntoIterator<Item = Acl>) -> Acls {
    let mut acls = Acls::default();
    list.into_iter().for_each(|acl| acls.insert(acl.key(), acl));
    acls
}

#[test]
fn only_an_allowance_implies_describing() {
    let all = acls([acl(Allow, Write, Literal, "a"), acl(Deny, Read, Literal, "a")]);
    let verdicts = [Write, Describe, Read, DescribeConfigs].map(|it| all.decide(ANN, it, Topic, "a"));
    assert_eq!(verdicts, [Verdict::Allowed, Verdict::Allowed, Verdict::Denied, Verdict::NotAllowed]);
    assert_eq!(all.decide(ANN, Write, ResourceKind::Group, "a"), Verdict::Unguarded);
}

#[test]
fn a_host_matches_however_its_address_is_spelt() {
    for (host, verdict) in [("0:0:0:0:0:0:0:1", Verdict::Allowed), ("127.0.0.1", Verdict::NotAllowed)] {
        let all = acls([Acl { host: host.into(), ..acl(Allow, Read, Literal, "a") }]);
        assert_eq!(all.decide(ANN, Read, Topic, "a"), verdict);
    }
}

#[test]
fn some_topic_is_allowed_unless_a_denial_covers_every_allowance() {
    let allows = |list: &[Acl]| acls(list.to_vec()).allows_some(ANN, Write, Topic);
    let prefix = acl(Allow, Write, Prefixed, "ab");
    assert!(allows(&[prefix.clone(), acl(Deny, Write, Literal, "ab"), acl(Deny, Write, Prefixed, "abc")]));
    assert!(!allows(&[prefix.clone(), acl(Deny, All, Prefixed, "a")]));
    assert!(!allows(&[prefix, acl(Deny, Write, Literal, "*")]));
    assert!(!allows(&[acl(Allow, Read, Literal, "*")]));
}

#[test]
fn the_index_decides_as_a_look_at_every_acl_would() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let name = |random: &mut fastrand::Rng| {
            (0..random.usize(1..5))
                .map(|_| random.choice(['a', 'b', 'é', 'è', '*']).unwrap())
                .collect::<String>()
        };
        let (mut list, mut all) = (Vec::<Acl>::new(), Acls::default());
        for _ in 0..40 {
            let permission = if random.u8(..4) == 0 { Deny } else { Allow };
            let new = Acl {
                principal: random.choice(["User:ann", "User:bob", "User:*"]).unwrap().into(),
                ..acl(permission, Read, random.choice([Literal, Prefixed]).unwrap(), &name(&mut random))
            };
            all.insert(new.key(), new.clone());
            list.push(new);
            if random.u8(..3) == 0 {
                let gone = list[random.usize(..list.len())].clone();
                all.remove(gone.key());
                list.retain(|acl| *acl != gone);
            }
            let topic = name(&mut random);
            let applying = Vec::from_iter(list.iter().filter(|acl| match acl.pattern {
                Literal => *acl.name == *topic || &*acl.name == "*",
                Prefixed => topic.starts_with(&*acl.name),
            }));
            let has = |it| applying.iter().any(|acl| acl.permission == it && &*acl.principal != "User:bob");
            let expected = match (has(Deny), has(Allow)) {
                (true, _) => Verdict::Denied,
                (_, true) => Verdict::Allowed,
                _ if applying.is_empty() => Verdict::Unguarded,
                _ => Verdict::NotAllowed,
            };
            assert_eq!(all.decide(ANN, Read, Topic, &topic), expected, "seed {seed}, topic {topic}");
        }
        assert_eq!(all.fingerprint(), acls(list).fingerprint());
    }
}

#[test]
fn the_most_specific_quota_comes_first() {
    let (ann, app) = (Some(Whom::Named("ann".into())), Some(Whom::Named("app".into())));
    let any = Some(Whom::Default);
    let order = [
        (&ann, &app),
        (&ann, &any),
        (&ann, &None),
        (&any, &app),
        (&any, &any),
        (&any, &None),
        (&None, &app),
        (&None, &any),
    ]
    .map(|(user, client)| Entity { user: user.clone(), client: client.clone() });
    let mut quotas = Quotas::default();
    for entity in &order {
        quotas.insert(entity.key(), Quota { entity: entity.clone(), rates: [(Measure::Time, 1.0)].into() });
    }
    assert!(quotas.covering("ann", "app").iter().map(|quota| &quota.entity).eq(&order));
    assert_eq!(quotas.covering("bob", "other").len(), 3);
}

#[test]
fn the_keys_in_the_store_never_change() {
    let entity = Entity { user: Some(Whom::Default), client: Some(Whom::Named("app".into())) };
    assert_eq!(
        [acl(Allow, Read, Literal, "a").key().0, entity.key().0],
        [0x8aae2e82ea546e31e53b3913a0e6373a, 0x463f45e73e05dd91fe9b2f03d5b7727e]
    );
}
