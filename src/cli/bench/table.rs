//! A benchmark's progress and report, as text.

use shardlog_bench::{Flow, Progress, Report, figure};

/// One line about the time between two samples.
pub fn progress(before: Progress, now: Progress) -> String {
    let seconds = (now.elapsed - before.elapsed).as_secs_f64();
    let mut line = format!("{:>4} s", now.elapsed.as_secs());
    for (name, before, now) in
        [("produce", before.produced, now.produced), ("consume", before.consumed, now.consumed)]
    {
        if now.records > 0 {
            let records = figure((now - before).records as f64 / seconds);
            let megabytes = figure((now - before).bytes as f64 / 1e6 / seconds);
            line += &format!("   {name} {records:>10} records/s {megabytes:>6} MB/s");
        }
    }
    line
}

/// A column for each direction, then a line for each process.
pub fn report(report: &Report) -> String {
    let flows = [("produce", &report.produced), ("consume", &report.consumed)];
    let flows: Vec<_> = flows.into_iter().filter_map(|(name, flow)| Some((name, flow.as_ref()?))).collect();
    let line = |label: &str, cells: Vec<String>| {
        cells.iter().fold(format!("{label:<16}"), |line, cell| format!("{line} {cell:>14}"))
    };
    let mut lines = vec![line("", flows.iter().map(|(name, _)| name.to_string()).collect())];
    let mut row = |label: &str, value: fn(&Flow) -> Option<f64>| {
        if flows.iter().any(|(_, flow)| value(flow).is_some()) {
            lines.push(line(
                label,
                flows.iter().map(|(_, flow)| value(flow).map_or("-".into(), figure)).collect(),
            ));
        }
    };
    row("records", |flow| Some(flow.records as f64));
    row("records/s", |flow| Some(flow.records_per_second));
    row("requests/s", |flow| Some(flow.requests_per_second).filter(|&rate| rate > 0.0));
    row("MB/s", |flow| Some(flow.megabytes_per_second));
    row("latency mean ms", |flow| Some(flow.latency_ms?.mean));
    row("latency p50 ms", |flow| Some(flow.latency_ms?.p50));
    row("latency p90 ms", |flow| Some(flow.latency_ms?.p90));
    row("latency p99 ms", |flow| Some(flow.latency_ms?.p99));
    row("latency p99.9 ms", |flow| Some(flow.latency_ms?.p999));
    row("latency max ms", |flow| Some(flow.latency_ms?.max));

    let (seconds, generator) = (report.seconds, &report.generator);
    lines.push(format!("\ntime       {} s", figure(seconds)));
    lines.push(format!(
        "generator  {:.0}% busy, {} CPU s, {} MiB at its peak",
        generator.busy * 100.0,
        figure(generator.usage.cpu_seconds),
        figure(generator.usage.peak_resident_mib)
    ));
    if let (Some(broker), Some((_, flow))) = (report.broker, flows.first()) {
        lines.push(format!(
            "broker     {:.0}% of a core, {} CPU µs per record, {} CPU s per GB, {} MiB at its peak",
            broker.cpu_seconds / seconds * 100.0,
            figure(broker.cpu_seconds / flow.records.max(1) as f64 * 1e6),
            figure(broker.cpu_seconds / flow.bytes.max(1) as f64 * 1e9),
            figure(broker.peak_resident_mib)
        ));
    }
    lines.join("\n")
}
