#include "fusesim/traces/read/kernel_names.hpp"

#include <nlohmann/json.hpp>

#include "fusesim/tests/support/made_traces.hpp"
#include "fusesim/tests/support/support.hpp"

namespace fusesim::test {
namespace {

TEST(KernelNames, SayWhatCommunicates) {
  const auto kind = [](const char* name, const NamePatterns& patterns = {}) {
    const KernelClass result = classify_kernel(name, patterns);
    return std::string(slice_kind_names.at(static_cast<size_t>(result.kind))) + (result.is_fused ? " fused" : "");
  };
  for (const char* name :
       {"ncclDevKernel_Generic(ncclDevComm*)", "ncclSymkDevKernel_AllReduce",
        "void rcclGenericKernel<2, false>(ncclDevComm*)", "void dpsk::ep::internode::dispatch<true>(int4*)",
        "void deep_ep::intranode::cached_notify_combine<8>(void**)",
        "void vllm::cross_device_reduce_2stage<half, 8>(RankData*)",
        "void aiter::reduce_scatter_first_dim<bf16, 8>(int)", "_ZN5aiter13allgather_vecIDF16bLi8EEEv",
        "two_shot_all_reduce_kernel_inplace", "hcom_allReduce__586_0_1"}) {
    EXPECT_EQ(kind(name), "communication") << name;
  }
  for (const char* name : {"triton_poi_fused_add_all_reduce_4", "void at::native::reduce_kernel<512, 1>(R)",
                           "void deep_ep::layout::get_dispatch_layout<256>(long*)"}) {
    EXPECT_EQ(kind(name), "compute") << name;
  }
  EXPECT_EQ(kind("void flashinfer::trtllm_allreduce_fusion::allreduce_fusion_kernel_oneshot_lamport<1>(P)"),
            "communication fused");
  EXPECT_EQ(kind("aclnnAllGatherMatmul_AllGatherMatmul"), "compute fused");
  for (const char* name : {"GroupedMatMulAlltoAllv", "AlltoAllvQuantGroupedMatMul", "DispatchFFNCombine"})
    EXPECT_EQ(kind(name), "compute fused") << name;
  for (const char* name : {"DispatchLayout", "MoeInitRoutingV3", "step_combine_kernel"})
    EXPECT_EQ(kind(name), "compute") << name;
  EXPECT_EQ(kind("My_Fast_Exchange", {.communication = {"my*exchange"}}), "communication");
  EXPECT_EQ(kind("ncclKernel_x", {.compute = {"nccl"}}), "compute");
  EXPECT_EQ(short_name("void at::native::(anonymous namespace)::norm<float, 4>(int, Op<float>)"), "norm");
  EXPECT_EQ(short_name("Memcpy HtoD (Pinned -> Device)"), "Memcpy HtoD (Pinned -> Device)");
}

TEST(KernelNames, GiveTheCollectiveAndTheLibrary) {
  for (const auto& [name, expected] : std::vector<std::pair<const char*, const char*>>{
           {"void flashinfer::trtllm_mnnvl_allreduce::twoshotAllreduceKernel<(unsigned char)8>(half*)",
            "all-reduce of FlashInfer"},
           {"void tensorrt_llm::oneShotAllReduceKernel<__half, (int)8>(P)", "all-reduce of TensorRT-LLM"},
           {"void tensorrt_llm::kernels::moe_comm::moeA2ACombineKernel<half>(P)", "moe-combine of TensorRT-LLM"},
           {"aclnnMoeDistributeDispatchV2_MoeDistributeDispatchV2", "moe-dispatch of MC2"},
           {"MoeDistributeCombineAddRmsNorm", "moe-combine of MC2"},
           {"DistributeBarrier", "barrier of MC2"},
           {"CamMoeCombineNormal", "moe-combine of DeepEP"},
           {"NotifyDispatchA2", "moe-dispatch of DeepEP"},
           {"EpDispatchLowLatencyAsyncSendTransfer_bf16", "moe-dispatch of MoRI"},
           {"EpCombineSyncBarrier_bf16", "barrier of MoRI"},
           {"void mori::moe::EpCombineAllKernel<hip_bfloat16>(Args)", "moe-combine of MoRI"},
           {"c10d::symmetric_memory::barrier_kernel(unsigned int**, int)", "barrier of symmetric memory"},
           {"c10d::symmetric_memory::wait_signal_kernel(unsigned int**, int)", "send-recv of symmetric memory"},
           {"nvshmemi_proxy_rma_entrypoint(void*, int)", "send-recv of NVSHMEM"},
           {"void barrier_on_stream_kernel_threadgroup<(threadgroup_t)1>(int, int)", "barrier of NVSHMEM"},
           {"void rdxn_on_stream_kernel<float>(int)", "all-reduce of NVSHMEM"},
           {"void userbuffers_fp16_sum_inplace_gpu_mc_rs_oop<8>(int)", "reduce-scatter of userbuffers"},
           {"void userbuffers_fp16_sum_inplace_gpu_rw_ag<8>(int)", "all-gather of userbuffers"},
           {"kuserbuffers_pushrecv(int, int)", "send-recv of userbuffers"},
           {"void tvm::runtime::allreduce_simple<half>(mscclpp::Channel*)", "all-reduce of MSCCL++"},
           {"EpDispatchIntraNodeKernel_bf16", "moe-dispatch of MoRI"},
           {"_ZN4vllm26cross_device_reduce_1stageIfLi8EEEvPT_", "all-reduce of vLLM"},
           {"void mine::RaggedAllToAllKernelImpl<4>(int)", "all-to-all of "}}) {
    const KernelClass result = classify_kernel(name, {});
    EXPECT_EQ(result.kind, SliceKind::communication) << name;
    EXPECT_EQ(result.collective + " of " + result.library, expected) << name;
  }
  for (const char* name : {"void small_reduce_kernel<8>(float*)", "void cub::DeviceReduceKernel<float>(float*)",
                           "void flashinfer::trtllm_allreduce::rms_norm_kernel<half>(AllReduceParams)",
                           "void flashinfer::trtllm_allreduce::lamport_initialize_kernel<half>(half*)",
                           "void softmax<cub::BlockAllReduce<4>>(float*)", "loop_broadcast_fusion",
                           "void flash::flash_fwd_splitkv_combine_kernel<4>(P)", "moeA2APrepareDispatchKernel"}) {
    EXPECT_EQ(classify_kernel(name, {}).kind, SliceKind::compute) << name;
  }
}

TEST(KernelNames, GiveThePartOfAStep) {
  for (const auto& [name, part] : std::vector<std::pair<const char*, const char*>>{
           {"fused_moe_kernel", "experts"},
           {"bmm_Bfloat16_MxE2m1MxE4m3_Fp32_t128x16x256u2_s3", "experts"},
           {"void deep_gemm::sm90_fp8_gemm_1d2d_impl<0u, (deep_gemm::GemmType)2>(float*)", "experts"},
           {"void deep_gemm::sm90_fp8_gemm_1d2d_impl<0u, (deep_gemm::GemmType)0>(float*)", "gemm"},
           {"void ck::kernel_moe_gemm_2lds<ck::GridwiseMoeGemm<float>>(A)", "experts"},
           {"_matmul_ogs_NNT_bf16xbf16xmxfp4_16x256x128x1_swiglu", "experts"},
           {"void moe::dev::finalize::finalizeKernelVecLoad<P>(P)", "routing"},
           {"void vllm::moe::topkGatingSoftmax<4, 8>(float const*)", "routing"},
           {"void tensorrt_llm::expandInputRowsKernel<half>(TmaWarpSpecializedGroupedGemmInput)", "routing"},
           {"void transformer_engine::normalization::rmsnorm_fwd_tuned_kernel<T>(P)", "norm"},
           {"_ZN5aiter24add_rmsnorm_quant_kernelIfEEvPT_", "norm"},
           {"triton_red_fused__to_copy_add_mean_moe_forward_mul_pow_rsqrt_0", "norm"},
           {"triton_poi_fused_mul_silu_unified_attention_1", "other"},
           {"void vllm::merge_attn_states_kernel<float>(float*)", "attention"},
           {"void vllm::reshape_and_cache_flash_kernel<half>(half*)", "other"},
           {"void cublasLt::splitKreduce_kernel<32>(P)", "gemm"},
           {"my_kernel", ""}}) {
    EXPECT_EQ(step_part_of_kernel(name, {}), part) << name;
  }
  // A replay still scales the experts' kernel as the GEMM that it is.
  EXPECT_EQ(classify_kernel("fused_moe_kernel", {}).computes, "gemm");
}

TEST(KernelNames, AreExtendedFromAFile) {
  const Scratch scratch;
  scratch.write("t.json",
                trace_of_rank(0, {kernel_event("FastSwap", 7, 0, 30), kernel_event("ncclKernel_x", 7, 30, 40)}));
  scratch.write("mine.json", R"({"format": "fusesim-kernels", "version": 1, "kernels": [
      {"function": "fast swap", "collective": "all-to-all", "library": "ours"}, {"name": "nccl", "kind": "compute"}]})");
  const auto answer = nlohmann::json::parse(scratch.run("fusesim trace t.json --kernels mine.json --json").out);
  EXPECT_EQ(answer["ranks"][0]["comm_us"], 30);
  EXPECT_EQ(answer["collectives"][0]["op"], "all-to-all");
  EXPECT_EQ(answer["collectives"][0]["library"], "ours");

  const auto refusal = [&](const std::string& text) {
    return error_of([&] { read_kernel_table(scratch.write("bad.json", text)); });
  };
  EXPECT_THAT(refusal(R"({"kernels": [{"name": "a", "kind": "compute"}, {"name": "b", "kind": "radio"}]})"),
              HasSubstr("row 2: kind"));
  EXPECT_THAT(refusal(R"({"kernels": [{"name": "*", "kind": "compute"}]})"), HasSubstr("every kernel"));
  EXPECT_THAT(refusal(R"({"kernels": [{"name": "a"}]})"), HasSubstr("says nothing"));
  EXPECT_THAT(refusal(R"({"version": 2, "kernels": []})"), HasSubstr("upgrade"));
}

}  // namespace
}  // namespace fusesim::test
