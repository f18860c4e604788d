//! The file that Coz's viewer plots.

use std::io::{self, Write};

use crate::{Target, Trial};

/// Tabs, equals signs and line ends are the format's own.
fn field(text: &str) -> String {
    text.replace(|letter: char| letter.is_control() || letter == '=', "_")
}

/// `progress` names the unit of work.
pub fn write_coz(
    targets: &[Target],
    trials: &[Trial],
    progress: &str,
    out: &mut impl Write,
) -> io::Result<()> {
    let place =
        |it: &Target| field(&format!("{}:{}", it.file.as_ref().unwrap_or(&it.name), it.line.unwrap_or(0)));
    let (places, progress) = (Vec::from_iter(targets.iter().map(place)), field(progress));
    for Trial { speedup, ns, units, samples } in trials {
        // Coz keeps a baseline for each line.
        let (chosen, percent) =
            speedup.map_or((0..places.len(), 0), |it| (it.target..it.target + 1, it.percent));
        for place in &places[chosen] {
            let speedup = f64::from(percent) / 100.0;
            writeln!(
                out,
                "experiment\tselected={place}\tspeedup={speedup:.2}\tduration={ns}\tselected-samples={samples}"
            )?;
            writeln!(out, "throughput-point\tname={progress}\tdelta={units}")?;
        }
    }
    Ok(())
}
