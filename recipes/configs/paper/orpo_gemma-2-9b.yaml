# The paper's ORPO; not run at this size. Beta and the learning rate are our guesses.
model: runs/gemma-2-9b/sft
data: [runs/gemma-2-9b/rated.jsonl]
output_dir: runs/gemma-2-9b/orpo

beta: 0.1
max_length: 2048
per_device_train_batch_size: 2
gradient_accumulation_steps: 8
learning_rate: 1.0e-5
bf16: true
activation_checkpointing: true
num_train_epochs: 1
warmup_steps: 0.03

logging_steps: 10
save_steps: 100
save_total_limit: 2
report_to: none
