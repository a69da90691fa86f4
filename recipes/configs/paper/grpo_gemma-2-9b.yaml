# The paper's GRPO; not run at this size. The group, weights and learning rate are our guesses.
model: runs/gemma-2-9b/sft
dataset: wildhallucinations
data: [wentingzhao/WildHallucinations]
output_dir: runs/gemma-2-9b/grpo

mode: free-form
reward: paper
# Keep the judge's GPU out of this run's CUDA_VISIBLE_DEVICES: docs/training.md has the commands.
judge: judge
judge_url: http://127.0.0.1:8001/v1
scale_rewards: group
beta: 0.02
num_generations: 8
max_completion_length: 512
per_device_train_batch_size: 8
gradient_accumulation_steps: 4
learning_rate: 1.0e-5
bf16: true
activation_checkpointing: true
num_train_epochs: 1
warmup_steps: 0.03

logging_steps: 10
save_steps: 100
save_total_limit: 2
report_to: none
