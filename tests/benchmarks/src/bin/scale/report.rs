//! Prints figures beside their targets, and compares the runs of two sizes.

/// Ten times the boards may cost this many times as much.
const MOST_GROWTH: f64 = 12.0;

#[derive(Default)]
pub struct Report {
    pub has_missed: bool,
    /// The costs of the current run, by name.
    costs: Vec<(&'static str, f64)>,
}

impl Report {
    pub fn figure(&mut self, name: &str, figure: f64, most: f64) {
        let target = if most.is_finite() { format!("target {most}") } else { String::new() };
        println!(
            "  {name:64} {figure:9.2}   {target}{}",
            if figure > most { ": missed" } else { "" }
        );
        self.has_missed |= figure > most;
    }

    pub fn note(&mut self, name: &str, figure: f64) {
        self.figure(name, figure, f64::INFINITY);
    }

    /// Prints a figure whose growth with the fleet has a target too.
    pub fn cost(&mut self, name: &'static str, figure: f64, most: f64) {
        self.figure(name, figure, most);
        self.costs.push((name, figure));
    }

    /// Prints how the costs have grown since the run with a tenth of the boards.
    pub fn growth_from(&mut self, tenth: &Self) {
        println!("the same, divided by the figures for a tenth of the boards");
        for ((name, large), (_, small)) in std::mem::take(&mut self.costs).iter().zip(&tenth.costs)
        {
            self.figure(name, large / small, MOST_GROWTH);
        }
    }
}
