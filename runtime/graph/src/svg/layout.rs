//! Layered graph layout, top to bottom. Nodes occupy the even rows. An edge gets a waypoint in every row that it
//! crosses, and one waypoint reserves space for its label, so nothing overlaps.

const NODE_GAP: f64 = 28.0;
const WAYPOINT_GAP: f64 = 14.0;
const ROW_GAP: f64 = 22.0;
const MARGIN: f64 = 20.0;
const SWEEP_COUNT: usize = 24;
/// Once there are this many cells, further long edges are drawn straight.
const MAX_WAYPOINTS: usize = 100_000;

/// The bounding box of a node, waypoint or label. `x` and `y` are its centre.
#[derive(Clone, Copy, Default)]
pub struct LayoutBox {
    pub x: f64,
    pub y: f64,
    pub width: f64,
    pub height: f64,
    pub row: usize,
    /// Whether this is a waypoint of an edge that does not point down. It gets a lower alignment weight, so that the
    /// main path stays straight.
    pub is_back_edge: bool,
}

pub struct LayoutEdge {
    pub from: usize,
    pub to: usize,
    pub label: LayoutBox,
    /// Whether `to` must be in a lower row than `from`, unless the edge closes a cycle.
    pub is_downward: bool,
}

pub struct Layout {
    /// The nodes, then the waypoints.
    pub cells: Vec<LayoutBox>,
    /// For each edge, the indices of its cells from first to last, and the index of its label's cell.
    pub routes: Vec<(Vec<usize>, usize)>,
    pub row_heights: Vec<f64>,
    pub width: f64,
    pub height: f64,
}

/// Positions the nodes in `cells` and routes `links` between them. `start` is the index of the start node.
pub fn compute_layout(mut cells: Vec<LayoutBox>, links: &[LayoutEdge], start: usize) -> Layout {
    let node_count = cells.len();
    assign_rows(&mut cells, links, start);
    let routes: Vec<_> = links.iter().map(|link| add_waypoints(&mut cells, link)).collect();
    let mut grid = LayerGrid::new(&cells, &routes, node_count);
    grid.minimize_crossings();
    grid.align_rows(&mut cells);
    let left = cells.iter().map(|cell| cell.x - cell.width / 2.0).fold(f64::MAX, f64::min);
    let (mut top, mut width, mut row_heights) = (MARGIN, 0.0_f64, Vec::new());
    for row in &grid.rows {
        let height = row.iter().map(|&cell| cells[cell].height).fold(0.0, f64::max);
        for &cell in row {
            let cell = &mut cells[cell];
            (cell.x, cell.y) = (cell.x - left + MARGIN, top + height / 2.0);
            width = width.max(cell.x + cell.width / 2.0 + MARGIN);
        }
        top += height + ROW_GAP;
        row_heights.push(height);
    }
    Layout { cells, routes, row_heights, width, height: top - ROW_GAP + MARGIN }
}

/// Assigns each node its row by longest path from the top, ignoring the back edges that a depth-first search finds.
fn assign_rows(cells: &mut [LayoutBox], links: &[LayoutEdge], start: usize) {
    let mut successors = vec![Vec::new(); cells.len()];
    for link in links.iter().filter(|link| link.is_downward) {
        successors[link.from].push(link.to);
    }
    let (mut seen, mut finished) = (vec![false; cells.len()], Vec::new());
    let mut stack: Vec<_> = (0..cells.len()).rev().chain([start]).map(|node| (node, false)).collect();
    while let Some((node, is_post_visit)) = stack.pop() {
        if is_post_visit {
            finished.push(node);
        } else if !std::mem::replace(&mut seen[node], true) {
            stack.push((node, true));
            stack.extend(successors[node].iter().rev().map(|&to| (to, false)));
        }
    }
    let mut is_assigned = vec![false; cells.len()];
    for &node in finished.iter().rev() {
        is_assigned[node] = true;
        for &to in successors[node].iter().filter(|&&to| !is_assigned[to]) {
            cells[to].row = cells[to].row.max(cells[node].row + 2);
        }
    }
    // A node with only feedback edges, such as a critic, is put in the row of the node that it reviews.
    let mut has_downward_edge = vec![false; cells.len()];
    for link in links.iter().filter(|link| link.is_downward) {
        has_downward_edge[link.from] = true;
        has_downward_edge[link.to] = true;
    }
    for link in links.iter().filter(|link| !has_downward_edge[link.from]) {
        cells[link.from].row = cells[link.to].row;
    }
}

fn add_waypoints(cells: &mut Vec<LayoutBox>, link: &LayoutEdge) -> (Vec<usize>, usize) {
    let (from, to) = (cells[link.from].row, cells[link.to].row);
    let limit = if cells.len() < MAX_WAYPOINTS { usize::MAX } else { 1 };
    let rows: Vec<_> = match from.cmp(&to) {
        std::cmp::Ordering::Less => (from + 1..to).take(limit).collect(),
        std::cmp::Ordering::Equal => vec![from + 1],
        std::cmp::Ordering::Greater => (to + 1..from).rev().take(limit).collect(),
    };
    let first = cells.len();
    cells.extend(rows.iter().map(|&row| LayoutBox { row, ..LayoutBox::default() }));
    cells[first] = LayoutBox { row: rows[0], ..link.label };
    for cell in cells[first..].iter_mut() {
        cell.is_back_edge = from >= to;
    }
    ([link.from].into_iter().chain(first..cells.len()).chain([link.to]).collect(), first)
}

struct LayerGrid {
    rows: Vec<Vec<usize>>,
    above: Vec<Vec<usize>>,
    below: Vec<Vec<usize>>,
    /// Each cell's index within its row.
    column_indices: Vec<usize>,
    node_count: usize,
}

impl LayerGrid {
    fn new(cells: &[LayoutBox], routes: &[(Vec<usize>, usize)], node_count: usize) -> Self {
        let mut rows = vec![Vec::new(); cells.iter().map(|cell| cell.row + 1).max().unwrap_or(0)];
        let (mut above, mut below, mut column_indices) =
            (vec![Vec::new(); cells.len()], vec![Vec::new(); cells.len()], Vec::new());
        for (index, cell) in cells.iter().enumerate() {
            column_indices.push(rows[cell.row].len());
            rows[cell.row].push(index);
        }
        for pair in routes.iter().flat_map(|(route, _)| route.windows(2)) {
            let (upper, lower) =
                if cells[pair[0]].row < cells[pair[1]].row { (pair[0], pair[1]) } else { (pair[1], pair[0]) };
            below[upper].push(lower);
            above[lower].push(upper);
        }
        Self { rows, above, below, column_indices, node_count }
    }

    fn iter_sweep_rows(&self, sweep_index: usize) -> impl Iterator<Item = usize> + use<> {
        let count = self.rows.len();
        (0..count).map(move |row| if sweep_index.is_multiple_of(2) { row } else { count - 1 - row })
    }

    /// Barycentre heuristic: sorts each row by the mean column of its neighbours, in alternating downward and upward
    /// sweeps, and keeps the order with the fewest crossings.
    fn minimize_crossings(&mut self) {
        let mut best = (self.count_crossings(), self.rows.clone());
        for sweep in 0..SWEEP_COUNT {
            if best.0 == 0 {
                break;
            }
            for row in self.iter_sweep_rows(sweep) {
                let neighbours = if sweep.is_multiple_of(2) { &self.above } else { &self.below };
                // A cell with no neighbours on that side keeps its column.
                let movable: Vec<_> =
                    self.rows[row].iter().copied().filter(|&cell| !neighbours[cell].is_empty()).collect();
                let mut sorted = movable.clone();
                // Ties are reversed in every other pair of sweeps, to escape local minima.
                if sweep % 4 >= 2 {
                    sorted.reverse();
                }
                sorted.sort_by_cached_key(|&cell| {
                    neighbours[cell].iter().map(|&other| self.column_indices[other] * 64).sum::<usize>()
                        / neighbours[cell].len()
                });
                let slots: Vec<_> = movable.iter().map(|&cell| self.column_indices[cell]).collect();
                for (slot, cell) in slots.into_iter().zip(sorted) {
                    (self.rows[row][slot], self.column_indices[cell]) = (cell, slot);
                }
            }
            let crossings = self.count_crossings();
            if crossings < best.0 {
                best = (crossings, self.rows.clone());
            }
        }
        self.rows = best.1;
    }

    fn count_crossings(&self) -> usize {
        let mut count = 0;
        for row in &self.rows {
            let mut ends = Vec::new();
            for &cell in row {
                let first = ends.len();
                ends.extend(self.below[cell].iter().map(|&end| self.column_indices[end]));
                ends[first..].sort_unstable();
            }
            count += sort_and_count_inversions(&mut ends);
        }
        count
    }

    fn align_rows(&self, cells: &mut [LayoutBox]) {
        for sweep in 0..SWEEP_COUNT * 2 {
            for row in self.iter_sweep_rows(sweep) {
                self.align_row(&self.rows[row], cells);
            }
        }
    }

    /// Moves each cell of `row` as close to its neighbours as the row's order allows. Overlapping cells are merged and
    /// move as one block.
    fn align_row(&self, row: &[usize], cells: &mut [LayoutBox]) {
        struct CellBlock {
            weighted_sum: f64,
            weight: f64,
            cell_count: usize,
        }
        let (mut blocks, mut offsets, mut right) = (Vec::<CellBlock>::new(), Vec::new(), 0.0);
        for &cell in row {
            let slot_width = cells[cell].width + if cell < self.node_count { NODE_GAP } else { WAYPOINT_GAP };
            let offset = right + slot_width / 2.0;
            right += slot_width;
            offsets.push(offset);
            let mut block = CellBlock { weighted_sum: (cells[cell].x - offset) * 1e-3, weight: 1e-3, cell_count: 1 };
            for &other in self.above[cell].iter().chain(&self.below[cell]) {
                // Closer neighbours get more weight, so that edges end up exactly straight.
                let stiffness = match (cells[cell].is_back_edge, cells[other].is_back_edge) {
                    (true, true) => 1.0,
                    (false, false) if cell.min(other) >= self.node_count => 4.0,
                    (false, false) => 2.0,
                    _ => 0.2,
                };
                let weight = stiffness / (8.0 + (cells[other].x - cells[cell].x).abs());
                block.weighted_sum += weight * (cells[other].x - offset);
                block.weight += weight;
            }
            while let Some(last) =
                blocks.pop_if(|last| last.weighted_sum / last.weight > block.weighted_sum / block.weight)
            {
                block = CellBlock {
                    weighted_sum: block.weighted_sum + last.weighted_sum,
                    weight: block.weight + last.weight,
                    cell_count: block.cell_count + last.cell_count,
                };
            }
            blocks.push(block);
        }
        let shifts =
            blocks.iter().flat_map(|block| std::iter::repeat_n(block.weighted_sum / block.weight, block.cell_count));
        for ((&cell, offset), shift) in row.iter().zip(offsets).zip(shifts) {
            cells[cell].x = offset + shift;
        }
    }
}

/// Sorts `values` and returns the number of pairs that were out of order.
fn sort_and_count_inversions(values: &mut [usize]) -> usize {
    if values.is_sorted() {
        return 0;
    }
    let (left, right) = values.split_at_mut(values.len() / 2);
    let within = sort_and_count_inversions(left) + sort_and_count_inversions(right);
    let across: usize = right.iter().map(|value| left.len() - left.partition_point(|other| other <= value)).sum();
    values.sort();
    within + across
}
