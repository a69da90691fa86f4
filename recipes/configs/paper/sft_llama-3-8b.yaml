# The paper's SFT; not run at this size. The rank and learning rate are our guesses.
model: meta-llama/Meta-Llama-3-8B-Instruct
data: [runs/llama-3-8b/rated.jsonl]
output_dir: runs/llama-3-8b/sft

method: paper
instruction: >-
  Follow every sentence of your answer with <confidence> N </confidence>, where N says how much
  of that sentence is factually right, from 0 (none of it) to 10 (all of it).
lora_modules: [q_proj, k_proj, v_proj, o_proj]
lora_rank: 16
max_length: 2048
per_device_train_batch_size: 4
gradient_accumulation_steps: 4
learning_rate: 1.0e-4
bf16: true
activation_checkpointing: true
num_train_epochs: 1
warmup_steps: 0.03

logging_steps: 10
save_steps: 100
save_total_limit: 2
report_to: none
