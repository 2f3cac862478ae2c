//! The kernel's notation for a set of CPUs, such as `0-3,8`.

use std::collections::BTreeSet;

/// The CPUs of a list in the order written, each once. `None` if it is malformed.
pub fn parse(text: &str) -> Option<Vec<usize>> {
    let (mut cpus, mut seen) = (Vec::new(), BTreeSet::new());
    for range in text.split(',').map(str::trim).filter(|range| !range.is_empty()) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last) = (first.trim().parse::<u16>().ok()?, last.trim().parse::<u16>().ok()?);
        if first > last {
            return None;
        }
        cpus.extend((first..=last).map(usize::from).filter(|&cpu| seen.insert(cpu)));
    }
    Some(cpus)
}

/// A list that keeps the order of `cpus`.
pub fn format(cpus: &[usize]) -> String {
    let runs = cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    Vec::from_iter(runs).join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_keeps_its_order_and_drops_repeats() {
        assert_eq!(parse("4-6, 0,5,\n"), Some(vec![4, 5, 6, 0]));
        assert_eq!(format(&[4, 5, 6, 0, 8, 9]), "4-6,0,8-9");
        assert_eq!((parse(""), format(&[])), (Some(vec![]), String::new()));
        for bad in ["3-1", "one", "1-", "-1", "0-4294967295"] {
            assert_eq!(parse(bad), None, "{bad}");
        }
    }
}
