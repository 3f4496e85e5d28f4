//! What is to be measured, and the values so far.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use unwedge_bench_common::Workload;

use super::rows::{Cell, Measure};
use crate::{Args, load::Load, setup::Setup, spread::Spread};

/// A value for a cell that is not on it is dropped.
#[derive(Clone, Default)]
pub struct Sheet(BTreeMap<Cell, Vec<f64>>);

#[derive(Serialize, Deserialize)]
pub struct Series {
    #[serde(flatten)]
    pub cell: Cell,
    pub values: Vec<f64>,
}

impl Sheet {
    pub fn blank(cells: impl Iterator<Item = Cell>) -> Self {
        Self(cells.map(|cell| (cell, Vec::new())).collect())
    }

    /// The figures of an earlier run, which must have been of the same objects.
    pub fn read(path: &Path, args: &Args) -> Result<Self> {
        #[derive(Deserialize)]
        struct Earlier {
            seed: u64,
            objects: usize,
            series: Vec<Series>,
        }
        let read = || anyhow::Ok(serde_json::from_slice(&fs::read(path)?)?);
        let Earlier { seed, objects, series } = read()
            .with_context(|| format!("cannot read {}; give --baseline a table.json from --out", path.display()))?;
        let is_alike = (seed, objects) == (args.seed, args.objects);
        ensure!(is_alike, "{} is of other objects; add --seed {seed} --objects {objects}", path.display());
        Ok(Self(series.into_iter().map(|series| (series.cell, series.values)).collect()))
    }

    pub fn cells(&self) -> impl Iterator<Item = Cell> {
        self.0.keys().copied()
    }

    /// The contenders that have one of these measures to take on a load, each once.
    pub fn contenders(&self, load: Load, measures: &[Measure]) -> Vec<(Setup, Workload)> {
        self.contenders_where(|cell| Load::of(cell.workload) == load && measures.contains(&cell.measure))
    }

    pub fn contenders_where(&self, is_wanted: impl Fn(&Cell) -> bool) -> Vec<(Setup, Workload)> {
        let mut contenders: Vec<_> = self.cells().filter(is_wanted).map(|cell| (cell.setup, cell.workload)).collect();
        contenders.dedup();
        contenders
    }

    pub fn note(&mut self, (setup, workload): (Setup, Workload), measure: Measure, value: f64) {
        self.0.entry(Cell { setup, workload, measure }).and_modify(|values| values.push(value));
    }

    pub fn spread(&self, cell: Cell) -> Option<Spread> {
        Spread::of(self.0.get(&cell)?)
    }

    /// Adds the cells that this one lacks.
    pub fn fill_from(&mut self, other: &Self) {
        for (&cell, values) in &other.0 {
            self.0.entry(cell).or_insert_with(|| values.clone());
        }
    }

    pub fn series(&self) -> Vec<Series> {
        self.0.iter().map(|(&cell, values)| Series { cell, values: values.clone() }).collect()
    }
}
