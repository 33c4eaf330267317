//! Prints figures beside their targets.

#[derive(Default)]
pub struct Report {
    pub has_missed: bool,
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
}
