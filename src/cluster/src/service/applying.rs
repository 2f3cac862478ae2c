//! Keeps the plane in step with the store. However long that takes, it holds up nothing else.

use std::time::{Duration, Instant};

use super::forwarding::ask;
use super::request::Request;
use super::shared::{Shared, Status, until};
use super::{Plane, sleep_until};
use crate::Backoff;

const CONFIRM_PAUSES: Backoff = Backoff::from_millis(100, 30_000);
const REAPPLY_AFTER: Duration = Duration::from_secs(5);

/// Applies the latest image, again and again, until the service closes.
///
/// An image that lacks this broker is held back for the length of a lease. If all leases ended at once, the broker
/// is registered again by then and has led throughout; if it was replaced, its lapsed lease already stops it.
pub(super) async fn apply_images<P: Plane>(shared: &Shared, plane: &P) -> Result<(), P::Error> {
    let mut statuses = shared.status.subscribe();
    let mut missing_since = None;
    loop {
        let status = statuses.borrow_and_update().clone();
        missing_since = status.me.is_none().then(|| missing_since.unwrap_or_else(Instant::now));
        let held_until = missing_since
            .map(|since| since + shared.options.lease_ttl)
            .filter(|&until| until > Instant::now());
        // Metadata that lists no broker strands librdkafka for good.
        if held_until.is_none() && !status.image.brokers.is_empty() {
            plane.apply(status.image.clone(), status.me.map(|me| me.standing)).await?;
            set_lease(shared, &status, plane);
            shared.applied.send_replace(status);
        }
        let again_at = plane.is_incomplete().await.then(|| Instant::now() + REAPPLY_AFTER);
        tokio::select! {
            biased;
            () = shared.until_closed() => return Ok(()),
            _ = statuses.changed() => {}
            () = sleep_until(held_until.or(again_at)) => {}
        }
    }
}

pub(super) async fn pass_lease_on(shared: &Shared, plane: &impl Plane) {
    let mut renewals = shared.renewal.subscribe();
    while renewals.changed().await.is_ok() {
        let applied = shared.applied.borrow().clone();
        set_lease(shared, &applied, plane);
    }
}

/// A lease counts only for the registration that the plane serves: under an earlier one it may have been replaced.
fn set_lease(shared: &Shared, applied: &Status, plane: &impl Plane) {
    let renewal = *shared.renewal.borrow();
    plane.set_lease(renewal.map(|renewal| {
        let holds = !renewal.has_ended && applied.me.is_some_and(|me| me.lease == renewal.lease);
        if holds { renewal.sent + shared.options.lease_ttl } else { Instant::now() }
    }));
}

/// Tells the controller which deleted topics this broker has removed.
pub(super) async fn confirm_deletions(shared: &Shared) {
    let mut pause = None;
    loop {
        let (ids, seen) = until(&shared.applied, |applied| {
            let own =
                applied.image.deletions.values().filter(|deletion| deletion.brokers.contains(&shared.id));
            let ids: Vec<_> = own.map(|deletion| deletion.id).collect();
            (!ids.is_empty()).then_some((ids, applied.image.revision))
        })
        .await;
        let outcome = ask(shared, Request::ConfirmDeletions { broker: shared.id, ids }).await;
        if outcome.is_ok() && shared.applied.borrow().image.revision > seen {
            pause = None;
        } else {
            tokio::time::sleep(CONFIRM_PAUSES.advance(&mut pause)).await;
        }
    }
}
