# The reproduction's SFT: LoRA on q, k, v and o, with no probe as a teacher.
model: HuggingFaceTB/SmolLM2-360M-Instruct
data: [data/answers.jsonl]
output_dir: runs/sft_scores
use_cpu: true

method: scores
lora_modules: [q_proj, k_proj, v_proj, o_proj]
lora_rank: 16
lora_from_depth: 0.375  # From layer 12 of 32.
text_weight: 2
prose_share: 0.2
num_train_epochs: 1
per_device_train_batch_size: 2
learning_rate: 6.0e-4
adam_beta2: 0.98
warmup_steps: 10

logging_steps: 10
save_steps: 10
save_total_limit: 2
report_to: none
