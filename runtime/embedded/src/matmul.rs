//! Matrix multiplication on the calling thread.
//!
//! candle's implementation reads `/proc/cpuinfo` before every multiplication, which took a quarter of the generation
//! time.

use candle_core::{CpuStorage, CustomOp2, Layout, Module, Result, Shape, Tensor, bail};
use candle_nn::{VarBuilder, init::DEFAULT_KAIMING_NORMAL};

/// (batch, rows, inner) times (batch, inner, columns). Either may be a view with any strides.
pub fn multiply_matrices(left: &Tensor, right: &Tensor) -> Result<Tensor> {
    left.apply_op2_no_bwd(right, &MatmulOp)
}

/// A linear layer, from (tokens, inputs) to (tokens, outputs).
pub struct Projection {
    weight: Tensor,
    bias: Option<Tensor>,
}

impl Projection {
    /// Loads the layer, with a bias if `weights` has one.
    pub fn load_weights(inputs: usize, outputs: usize, weights: VarBuilder) -> Result<Self> {
        let bias = weights.contains_tensor("bias").then(|| weights.get(outputs, "bias")).transpose()?;
        Ok(Self { weight: weights.get_with_hints((outputs, inputs), "weight", DEFAULT_KAIMING_NORMAL)?, bias })
    }

    pub fn from_shared_weight(weight: &Tensor) -> Self {
        Self { weight: weight.clone(), bias: None }
    }
}

impl Module for Projection {
    fn forward(&self, tokens: &Tensor) -> Result<Tensor> {
        // gemm copies the right operand into blocks. With the weights on the left, it copies only the few tokens.
        let outputs =
            multiply_matrices(&self.weight.unsqueeze(0)?, &tokens.t()?.unsqueeze(0)?)?.squeeze(0)?.t()?.contiguous()?;
        match &self.bias {
            Some(bias) => outputs.broadcast_add(bias),
            None => Ok(outputs),
        }
    }
}

struct MatmulOp;

impl CustomOp2 for MatmulOp {
    fn name(&self) -> &'static str {
        "matmul"
    }

    fn cpu_fwd(
        &self,
        left: &CpuStorage,
        left_layout: &Layout,
        right: &CpuStorage,
        right_layout: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let ((batch, rows, inner), (other_batch, other_inner, columns)) =
            (left_layout.shape().dims3()?, right_layout.shape().dims3()?);
        if (batch, inner) != (other_batch, other_inner) || rows * inner * columns == 0 {
            bail!("{:?} cannot be multiplied by {:?}", left_layout.shape(), right_layout.shape());
        }
        let (left, right) = (left.as_slice::<f32>()?, right.as_slice::<f32>()?);
        let mut output = vec![0.0; batch * rows * columns];
        for (index, output) in output.chunks_exact_mut(rows * columns).enumerate() {
            let left = &left[left_layout.start_offset() + index * left_layout.stride()[0]..];
            let right = &right[right_layout.start_offset() + index * right_layout.stride()[0]..];
            // SAFETY: a tensor's layout stays inside its storage, the shapes agree, and `output` is rows × columns.
            unsafe {
                gemm::gemm(
                    rows,
                    columns,
                    inner,
                    output.as_mut_ptr(),
                    1,
                    columns as isize,
                    false,
                    left.as_ptr(),
                    left_layout.stride()[2] as isize,
                    left_layout.stride()[1] as isize,
                    right.as_ptr(),
                    right_layout.stride()[2] as isize,
                    right_layout.stride()[1] as isize,
                    0.0,
                    1.0,
                    false,
                    false,
                    false,
                    gemm::Parallelism::None,
                );
            }
        }
        Ok((CpuStorage::F32(output), (batch, rows, columns).into()))
    }
}
