// Pins the C interface, on which compiled modules rely. A line here never
// changes, except that a struct with a `struct_size` may grow. Compiling this
// file as strict C11, without Python's headers, is the test.

#include "ndbridge/c_api.h"
#include "pins.h"

SIZE(ndb_device, 8);
AT(ndb_device, type, 0);
AT(ndb_device, index, 4);

SIZE(ndb_string, 16);
AT(ndb_string, data, 0);
AT(ndb_string, size, 8);

SIZE(ndb_view, 64);
AT(ndb_view, struct_size, 0);
AT(ndb_view, data, 8);
AT(ndb_view, shape, 16);
AT(ndb_view, byte_strides, 24);
AT(ndb_view, rank, 32);
AT(ndb_view, dtype, 36);
AT(ndb_view, writable, 40);
AT(ndb_view, packed, 44);
AT(ndb_view, device, 48);
AT(ndb_view, flags, 56);

SIZE(ndb_require, 80);
AT(ndb_require, struct_size, 0);
AT(ndb_require, dtype, 8);
AT(ndb_require, order, 12);
AT(ndb_require, writable, 16);
AT(ndb_require, copy, 20);
AT(ndb_require, device, 24);
AT(ndb_require, shape, 32);
AT(ndb_require, rank, 40);
AT(ndb_require, flags, 44);
AT(ndb_require, alignment, 48);
AT(ndb_require, stream, 56);
AT(ndb_require, dtypes, 64);
AT(ndb_require, min_rank, 72);
AT(ndb_require, max_rank, 76);

SIZE(ndb_index, 32);
AT(ndb_index, kind, 0);
AT(ndb_index, start, 8);
AT(ndb_index, stop, 16);
AT(ndb_index, step, 24);

SIZE(ndb_operand, 32);
AT(ndb_operand, argument, 0);
AT(ndb_operand, tensor, 8);
AT(ndb_operand, batch_rank, 16);
AT(ndb_operand, reserved, 24);

SIZE(ndb_quantization, 40);
AT(ndb_quantization, struct_size, 0);
AT(ndb_quantization, count, 8);
AT(ndb_quantization, scales, 16);
AT(ndb_quantization, zero_points, 24);
AT(ndb_quantization, has_axis, 32);
AT(ndb_quantization, axis, 36);

SIZE(ndb_dtype_info, 72);
AT(ndb_dtype_info, struct_size, 0);
AT(ndb_dtype_info, name, 8);
AT(ndb_dtype_info, kind, 16);
AT(ndb_dtype_info, bits, 20);
AT(ndb_dtype_info, itemsize, 24);
AT(ndb_dtype_info, storage, 28);
AT(ndb_dtype_info, numpy, 32);
AT(ndb_dtype_info, buffer, 40);
AT(ndb_dtype_info, safetensors, 48);
AT(ndb_dtype_info, alignment, 56);
AT(ndb_dtype_info, dlpack, 60);
AT(ndb_dtype_info, tensorflow, 64);
AT(ndb_dtype_info, onnx, 68);

SIZE(ndb_allocate_options, 48);
AT(ndb_allocate_options, struct_size, 0);
AT(ndb_allocate_options, order, 8);
AT(ndb_allocate_options, packed, 12);
AT(ndb_allocate_options, alignment, 16);
AT(ndb_allocate_options, device, 24);
AT(ndb_allocate_options, stream, 32);
AT(ndb_allocate_options, flags, 40);

SIZE(ndb_wrap_options, 72);
AT(ndb_wrap_options, struct_size, 0);
AT(ndb_wrap_options, flags, 8);
AT(ndb_wrap_options, quantization, 16);
AT(ndb_wrap_options, wait, 24);
AT(ndb_wrap_options, cuda_event, 32);
AT(ndb_wrap_options, stream, 40);
AT(ndb_wrap_options, when_ready, 48);
AT(ndb_wrap_options, handle_offset, 56);
AT(ndb_wrap_options, copy_reason, 64);

SIZE(ndb_call_options, 32);
AT(ndb_call_options, struct_size, 0);
AT(ndb_call_options, timeout_ns, 8);
AT(ndb_call_options, cancelled, 16);
AT(ndb_call_options, same_thread, 24);

SIZE(ndb_export_options, 24);
AT(ndb_export_options, struct_size, 0);
AT(ndb_export_options, flags, 8);
AT(ndb_export_options, copy, 12);
AT(ndb_export_options, stream, 16);

SIZE(ndb_copy_options, 24);
AT(ndb_copy_options, struct_size, 0);
AT(ndb_copy_options, flags, 8);
AT(ndb_copy_options, round, 12);
AT(ndb_copy_options, stream, 16);

SIZE(ndb_executor, 32);
AT(ndb_executor, struct_size, 0);
AT(ndb_executor, context, 8);
AT(ndb_executor, schedule, 16);
AT(ndb_executor, release, 24);

SIZE(ndb_operator_parameter, 16);
AT(ndb_operator_parameter, require, 0);
AT(ndb_operator_parameter, flags, 8);
AT(ndb_operator_parameter, scalar, 12);

SIZE(ndb_scalar, 16);
AT(ndb_scalar, integer, 0);
AT(ndb_scalar, real, 8);

SIZE(ndb_operator_call, 40);
AT(ndb_operator_call, struct_size, 0);
AT(ndb_operator_call, views, 8);
AT(ndb_operator_call, batch_ranks, 16);
AT(ndb_operator_call, scalars, 24);
AT(ndb_operator_call, stream, 32);

SIZE(ndb_operator_spec, 88);
AT(ndb_operator_spec, struct_size, 0);
AT(ndb_operator_spec, module, 8);
AT(ndb_operator_spec, name, 16);
AT(ndb_operator_spec, doc, 24);
AT(ndb_operator_spec, signature, 32);
AT(ndb_operator_spec, parameters, 40);
AT(ndb_operator_spec, count, 48);
AT(ndb_operator_spec, run, 56);
AT(ndb_operator_spec, run_cuda, 64);
AT(ndb_operator_spec, context, 72);
AT(ndb_operator_spec, vjp, 80);

SIZE(ndb_block_part, 16);
AT(ndb_block_part, name, 0);
AT(ndb_block_part, tensor, 8);

SIZE(ndb_blocks_spec, 56);
AT(ndb_blocks_spec, struct_size, 0);
AT(ndb_blocks_spec, format, 8);
AT(ndb_blocks_spec, shape, 16);
AT(ndb_blocks_spec, block_shape, 24);
AT(ndb_blocks_spec, parts, 32);
AT(ndb_blocks_spec, rank, 40);
AT(ndb_blocks_spec, block_rank, 44);
AT(ndb_blocks_spec, part_count, 48);
AT(ndb_blocks_spec, dtype, 52);

SIZE(ndb_sparse, 56);
AT(ndb_sparse, struct_size, 0);
AT(ndb_sparse, rows, 8);
AT(ndb_sparse, columns, 16);
AT(ndb_sparse, indptr, 24);
AT(ndb_sparse, indices, 32);
AT(ndb_sparse, values, 40);
AT(ndb_sparse, format, 48);
AT(ndb_sparse, copy_reason, 52);

SIZE(ndb_sparse_require, 32);
AT(ndb_sparse_require, struct_size, 0);
AT(ndb_sparse_require, format, 8);
AT(ndb_sparse_require, dtype, 12);
AT(ndb_sparse_require, index_dtype, 16);
AT(ndb_sparse_require, writable, 20);
AT(ndb_sparse_require, copy, 24);
AT(ndb_sparse_require, same_dtype, 28);
SIZE(ndb_field, 32);
AT(ndb_field, name, 0);
AT(ndb_field, offset, 8);
AT(ndb_field, dtype, 16);
AT(ndb_field, rank, 20);
AT(ndb_field, shape, 24);

SIZE(ndb_api, 880);
AT(ndb_api, struct_size, 0);
AT(ndb_api, version, 8);
AT(ndb_api, dtype_count, 12);
AT(ndb_api, runtime_version, 16);
AT(ndb_api, error_new, 24);
AT(ndb_api, error_copy, 32);
AT(ndb_api, error_free, 40);
AT(ndb_api, error_kind, 48);
AT(ndb_api, error_message, 56);
AT(ndb_api, error_copy_reason, 64);
AT(ndb_api, is_python_error, 72);
AT(ndb_api, copy_reason_name, 80);
AT(ndb_api, dtype_info, 88);
AT(ndb_api, dtype_from_name, 96);
AT(ndb_api, device_from_name, 104);
AT(ndb_api, device_name, 112);
AT(ndb_api, retain, 120);
AT(ndb_api, release, 128);
AT(ndb_api, view, 136);
AT(ndb_api, copy_reason, 144);
AT(ndb_api, quantization, 152);
AT(ndb_api, wait, 160);
AT(ndb_api, in_use, 168);
AT(ndb_api, when_ready, 176);
AT(ndb_api, shared, 184);
AT(ndb_api, allocate, 192);
AT(ndb_api, wrap, 200);
AT(ndb_api, from_strings, 208);
AT(ndb_api, read_strings, 216);
AT(ndb_api, conform, 224);
AT(ndb_api, copy_into, 232);
AT(ndb_api, quantize, 240);
AT(ndb_api, dequantize, 248);
AT(ndb_api, quantization_from_range, 256);
AT(ndb_api, set_num_threads, 264);
AT(ndb_api, set_executor, 272);
AT(ndb_api, from_dlpack, 280);
AT(ndb_api, from_legacy_dlpack, 288);
AT(ndb_api, to_dlpack, 296);
AT(ndb_api, to_legacy_dlpack, 304);
AT(ndb_api, initialize, 312);
AT(ndb_api, error_raise, 320);
AT(ndb_api, error_from_python, 328);
AT(ndb_api, from_python, 336);
AT(ndb_api, borrow, 344);
AT(ndb_api, to_numpy, 352);
AT(ndb_api, to_python, 360);
AT(ndb_api, to_python_like, 368);
AT(ndb_api, allocate_like, 376);
AT(ndb_api, to_capsule, 384);
AT(ndb_api, array_from_memory, 392);
AT(ndb_api, drain, 400);
AT(ndb_api, delayed_decref, 408);
AT(ndb_api, begin_array, 416);
AT(ndb_api, finish_array, 424);
AT(ndb_api, load_argument, 432);
AT(ndb_api, end_argument, 440);
AT(ndb_api, slice, 448);
AT(ndb_api, reshape, 456);
AT(ndb_api, transpose, 464);
AT(ndb_api, broadcast_to, 472);
AT(ndb_api, bit_cast, 480);
AT(ndb_api, piece, 488);
AT(ndb_api, with_quantization, 496);
AT(ndb_api, begin_runs, 504);
AT(ndb_api, next_run, 512);
AT(ndb_api, end_runs, 520);
AT(ndb_api, kernel_new, 528);
AT(ndb_api, kernel_free, 536);
AT(ndb_api, begin_call, 544);
AT(ndb_api, end_call, 552);
AT(ndb_api, block_format, 560);
AT(ndb_api, blocks_new, 568);
AT(ndb_api, blocks_retain, 576);
AT(ndb_api, blocks_release, 584);
AT(ndb_api, blocks_spec, 592);
AT(ndb_api, blocks_rows, 600);
AT(ndb_api, quantize_blocks, 608);
AT(ndb_api, dequantize_blocks_into, 616);
AT(ndb_api, blocks_from_python, 624);
AT(ndb_api, blocks_to_python, 632);
AT(ndb_api, callback_from_python, 640);
AT(ndb_api, callback_to_python, 648);
AT(ndb_api, callback_retain, 656);
AT(ndb_api, callback_release, 664);
AT(ndb_api, callback_call, 672);
AT(ndb_api, stream, 680);
AT(ndb_api, record_use, 688);
AT(ndb_api, mark_written, 696);
AT(ndb_api, pin, 704);
AT(ndb_api, drain_cuda_releases, 712);
AT(ndb_api, handle_offset, 720);
AT(ndb_api, contains, 728);
AT(ndb_api, may_write, 736);
AT(ndb_api, replace_borrowed, 744);
AT(ndb_api, check_adopted, 752);
AT(ndb_api, report_lost_write, 760);
AT(ndb_api, keep_alive, 768);
AT(ndb_api, callback_traverse, 776);
AT(ndb_api, operator_new, 784);
AT(ndb_api, operator_run, 792);
AT(ndb_api, operator_to_python, 800);
AT(ndb_api, operator_from_python, 808);
AT(ndb_api, is_unchanged, 816);
AT(ndb_api, conform_sparse, 824);
AT(ndb_api, sparse_from_python, 832);
AT(ndb_api, sparse_to_python, 840);
AT(ndb_api, record_dtype, 848);
AT(ndb_api, record_field, 856);
AT(ndb_api, select_field, 864);
AT(ndb_api, layer_blocks, 872);

IS(NDB_MAX_RANK, 64);
IS(NDB_MAX_OPERANDS, 16);
IS(NDB_BORROW_DIMS, 16);
IS(NDB_OPEN, INT64_MIN);
IS(NDB_AND_ANY_STREAM, UINT64_C(1) << 63);

IS(NDB_ANY_DTYPE, 0);
IS(NDB_BOOL, 1);
IS(NDB_INT8, 2);
IS(NDB_INT16, 3);
IS(NDB_INT32, 4);
IS(NDB_INT64, 5);
IS(NDB_UINT8, 6);
IS(NDB_UINT16, 7);
IS(NDB_UINT32, 8);
IS(NDB_UINT64, 9);
IS(NDB_FLOAT16, 10);
IS(NDB_FLOAT32, 11);
IS(NDB_FLOAT64, 12);
IS(NDB_COMPLEX64, 13);
IS(NDB_COMPLEX128, 14);
IS(NDB_BFLOAT16, 15);
IS(NDB_FLOAT8_E3M4, 16);
IS(NDB_FLOAT8_E4M3, 17);
IS(NDB_FLOAT8_E4M3B11FNUZ, 18);
IS(NDB_FLOAT8_E4M3FN, 19);
IS(NDB_FLOAT8_E4M3FNUZ, 20);
IS(NDB_FLOAT8_E5M2, 21);
IS(NDB_FLOAT8_E5M2FNUZ, 22);
IS(NDB_FLOAT8_E8M0FNU, 23);
IS(NDB_FLOAT6_E2M3FN, 24);
IS(NDB_FLOAT6_E3M2FN, 25);
IS(NDB_FLOAT4_E2M1FN, 26);
IS(NDB_INT2, 27);
IS(NDB_INT4, 28);
IS(NDB_UINT2, 29);
IS(NDB_UINT4, 30);
IS(NDB_QINT8, 31);
IS(NDB_QUINT8, 32);
IS(NDB_QINT16, 33);
IS(NDB_QUINT16, 34);
IS(NDB_QINT32, 35);
IS(NDB_STRING, 36);
IS(NDB_RESOURCE, 37);
IS(NDB_INT1, 38);
IS(NDB_UINT1, 39);
IS(NDB_COMPLEX32, 40);
IS(NDB_BCOMPLEX32, 41);
IS(NDB_FLOAT8_E5M3FNU, 42);
IS(NDB_FLOAT80, 43);
IS(NDB_COMPLEX160, 44);
IS(NDB_BINARY128, 45);
IS(NDB_COMPLEX_BINARY128, 46);

IS(NDB_KIND_BOOL, 0);
IS(NDB_KIND_UNSIGNED, 1);
IS(NDB_KIND_SIGNED, 2);
IS(NDB_KIND_FLOAT, 3);
IS(NDB_KIND_COMPLEX, 4);
IS(NDB_KIND_OPAQUE, 5);
IS(NDB_KIND_DATETIME, 6);
IS(NDB_KIND_TIMEDELTA, 7);
IS(NDB_KIND_RECORD, 8);
IS(NDB_KIND_CHARACTERS, 9);

IS(NDB_CPU, 1);
IS(NDB_CUDA, 2);
IS(NDB_CUDA_HOST, 3);
IS(NDB_CUDA_MANAGED, 13);

IS(NDB_ANY_ORDER, 0);
IS(NDB_C_ORDER, 1);
IS(NDB_F_ORDER, 2);

IS(NDB_COPY_IF_NEEDED, 0);
IS(NDB_COPY_NEVER, 1);
IS(NDB_COPY_ALWAYS, 2);

IS(NDB_REASON_NONE, 0);
IS(NDB_REASON_REQUESTED, 1);
IS(NDB_REASON_DTYPE, 2);
IS(NDB_REASON_ORDER, 3);
IS(NDB_REASON_ALIGNMENT, 4);
IS(NDB_REASON_BYTE_ORDER, 5);
IS(NDB_REASON_PACKING, 6);
IS(NDB_REASON_READ_ONLY, 7);
IS(NDB_REASON_DEVICE, 8);
IS(NDB_REASON_STRINGS, 9);
IS(NDB_REASON_SEQUENCE, 10);
IS(NDB_REASON_SHARED, 11);

IS(NDB_NO_ERROR, 0);
IS(NDB_VALUE_ERROR, 1);
IS(NDB_TYPE_ERROR, 2);
IS(NDB_BUFFER_ERROR, 3);
IS(NDB_OVERFLOW_ERROR, 4);
IS(NDB_MEMORY_ERROR, 5);
IS(NDB_RUNTIME_ERROR, 6);
IS(NDB_COPY_REQUIRED_ERROR, 7);
IS(NDB_INTERRUPT, 8);
IS(NDB_INDEX_ERROR, 9);
IS(NDB_DEADLINE_EXCEEDED, 10);
IS(NDB_CANCELLED, 11);

IS(NDB_RANGE_MIN_FIRST, 0);
IS(NDB_RANGE_SCALED, 1);
IS(NDB_RANGE_SCALED_NARROW, 2);

IS(NDB_SCALAR, -1);

IS(NDB_REQUIRE_PACKED, 1);
IS(NDB_REQUIRE_PADDED, 2);
IS(NDB_REQUIRE_SAME_DEVICE, 4);
IS(NDB_REQUIRE_ANY_PITCH, 8);
IS(NDB_REQUIRE_LOCK_STORAGE, 16);
IS(NDB_REQUIRE_SHARED, 32);
IS(NDB_REQUIRE_NON_BLOCKING, 64);
IS(NDB_REQUIRE_ACCEPT_SCALE, 128);
IS(NDB_VIEW_SCALED, 1);

IS(NDB_ALLOCATE_SHARED, 1);

IS(NDB_WRAP_RELEASE_MAY_BLOCK, 1);
IS(NDB_WRAP_READY_ON_STREAM, 2);

IS(NDB_EXPORT_READ_ONLY, 1);
IS(NDB_EXPORT_TAGGED, 2);
IS(NDB_EXPORT_KEEP_ALL, 4);
IS(NDB_EXPORT_LEGACY, 8);
IS(NDB_EXPORT_TEXT, 16);

IS(NDB_COPY_SATURATE, 1);
IS(NDB_COPY_SCALED, 2);

IS(NDB_ROUND_NONE, 0);
IS(NDB_ROUND_NEAREST, 1);
IS(NDB_ROUND_TRUNC, 2);
IS(NDB_ROUND_UP, 3);

IS(NDB_ARGUMENT_CONVERT, 1);
IS(NDB_ARGUMENT_WRITTEN, 2);
IS(NDB_ARGUMENT_USED, 4);

IS(NDB_SAME_PACKING, 0);
IS(NDB_PACKED, 1);
IS(NDB_PADDED, 2);

IS(NDB_INDEX_RANGE, 0);
IS(NDB_INDEX_AT, 1);
IS(NDB_INDEX_NEW_AXIS, 2);
IS(NDB_INDEX_ELLIPSIS, 3);

IS(NDB_READ, 1);
IS(NDB_WRITE, 2);

IS(NDB_PARAMETER_IN_PLACE, 1);
IS(NDB_PARAMETER_COMMON_DTYPE, 2);
IS(NDB_PARAMETER_INPUT, 4);
IS(NDB_PARAMETER_ITEMS, 8);

IS(NDB_ANY_FORMAT, 0);
IS(NDB_CSR, 1);
IS(NDB_CSC, 2);
