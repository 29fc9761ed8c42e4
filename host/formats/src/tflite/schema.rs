//! TFLite's tables, by the field numbers of its `schema.fbs`.

use super::flatbuffer::{Buffer, Table};
use crate::array::Element;
use crate::error::{Result, damaged};

/// The built-in operators, in the order of their codes.
const BUILTINS: &str = "ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE \
    EMBEDDING_LOOKUP FLOOR FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D \
    LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 \
    RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH CONCAT_EMBEDDINGS \
    SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER \
    BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE \
    UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT \
    LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM ARG_MAX MINIMUM LESS NEG \
    PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE TILE \
    EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT REDUCE_PROD \
    REDUCE_MAX PACK LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV \
    REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU \
    SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND COS WHERE \
    RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE \
    NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM \
    BATCH_MATMUL PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D \
    IMAG REAL COMPLEX_ABS HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL \
    CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE BROADCAST_ARGS \
    RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE \
    RELU_0_TO_1 UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2 \
    UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR RIGHT_SHIFT";

pub(super) struct File<'a, 'b> {
    pub description: String,
    /// The first, which is the one that runs.
    pub graph: Subgraph<'a, 'b>,
    /// Each entry's name and contents.
    pub metadata: Vec<(String, &'a [u8])>,
    pub signatures: Vec<String>,
}

pub(super) struct Subgraph<'a, 'b> {
    pub tensors: Vec<Tensor<'a>>,
    pub inputs: Vec<i32>,
    pub outputs: Vec<i32>,
    pub operators: Vec<Operator<'a, 'b>>,
}

pub(super) struct Tensor<'a> {
    pub name: String,
    pub shape: Vec<usize>,
    /// `None` for a type that is not a plain number.
    pub element: Option<Element>,
    pub data: &'a [u8],
    pub scales: Vec<f32>,
    pub zeros: Vec<f32>,
    pub scaled_axis: usize,
    pub is_sparse: bool,
}

pub(super) struct Operator<'a, 'b> {
    pub name: String,
    /// -1 where an optional one is left out.
    pub inputs: Vec<i32>,
    pub outputs: Vec<i32>,
    pub options: Table<'a, 'b>,
}

/// Visits every table, also those that nothing uses, so that the buffer's reach is the model's end.
pub(super) fn read<'a, 'b>(buffer: &'b Buffer<'a>) -> Result<File<'a, 'b>> {
    let root = buffer.table(0)?;
    if root.int_or(0, 0)? != 3 {
        return damaged("the TFLite model is not of schema version 3");
    }
    let names = root.each(1, |code| {
        // Codes outgrew a byte, so old converters fill one field and new ones both.
        let (number, custom) = (i32::from(code.byte(0)?).max(code.int_or(3, 0)?), code.text(1)?);
        Ok(match BUILTINS.split(' ').nth(number as usize) {
            Some("CUSTOM") => format!("CUSTOM:{custom}"),
            known => known.map_or(format!("BUILTIN_{number}"), str::to_owned),
        })
    })?;
    let contents = root.each(4, |own| match own.long(1)? {
        0 | 1 => own.bytes(0),
        offset => buffer.take(offset as usize, own.long(2)? as usize),
    })?;
    let content = |index: i32| {
        contents.get(index as usize).copied().map_or_else(|| damaged(format!("it has no buffer {index}")), Ok)
    };
    let graphs = root.each(2, |graph| {
        graph.text(4)?;
        let tensors = graph.each(0, |tensor| read_tensor(tensor, content(tensor.int_or(2, 0)?)?))?;
        Ok(Subgraph {
            tensors,
            inputs: graph.ints(1)?,
            outputs: graph.ints(2)?,
            operators: graph.each(3, |operator| read_operator(operator, &names))?,
        })
    })?;
    let Some(graph) = graphs.into_iter().next() else { return damaged("the TFLite model has no graph") };
    root.ints(5)?;
    let signatures = root.each(7, |signature| {
        [0, 1].into_iter().try_for_each(|side| signature.each(side, |port| port.text(0)).map(drop))?;
        signature.text(2)
    })?;
    let metadata = root.each(6, |entry| Ok((entry.text(0)?, content(entry.int_or(1, 0)?)?)))?;
    Ok(File { description: root.text(3)?, graph, metadata, signatures })
}

fn read_tensor<'a>(tensor: Table<'a, '_>, data: &'a [u8]) -> Result<Tensor<'a>> {
    let quantisation = tensor.table(4)?.unwrap_or(tensor.empty());
    [(quantisation, 0), (quantisation, 1), (tensor, 7)]
        .into_iter()
        .try_for_each(|(table, unused)| table.ints(unused).map(drop))?;
    let shape: Vec<usize> = tensor.ints(0)?.into_iter().map(|size| size.try_into().unwrap_or(usize::MAX)).collect();
    let element = match tensor.byte(1)? {
        0 => Some(Element::Float(4)),
        1 => Some(Element::Float(2)),
        2 => Some(Element::Signed(4)),
        3 => Some(Element::Unsigned(1)),
        4 => Some(Element::Signed(8)),
        7 => Some(Element::Signed(2)),
        9 => Some(Element::Signed(1)),
        _ => None,
    };
    Ok(Tensor {
        name: tensor.text(3)?,
        // Some converters give a bias the axis of its layer's weights.
        scaled_axis: if shape.len() == 1 { 0 } else { quantisation.int_or(6, 0)? as u32 as usize },
        shape,
        element,
        data,
        scales: quantisation.numbers(2, f32::from_le_bytes)?,
        zeros: quantisation.numbers(3, |bytes| i64::from_le_bytes(bytes) as f32)?,
        is_sparse: tensor.table(6)?.is_some(),
    })
}

fn read_operator<'a, 'b>(operator: Table<'a, 'b>, names: &[String]) -> Result<Operator<'a, 'b>> {
    let Some(name) = names.get(operator.int_or(0, 0)? as usize) else { return damaged("an operator has no code") };
    operator.bytes(5)?;
    operator.bytes(7)?;
    operator.ints(8)?;
    let options = operator.table(4)?.unwrap_or(operator.empty());
    Ok(Operator {
        name: name.chars().take(80).collect(),
        inputs: operator.ints(1)?,
        outputs: operator.ints(2)?,
        options,
    })
}
