-- Gives a job that asks for one GPU in a shared partition that partition's slice instead.
--
-- A site's job_submit.lua and cli_filter.lua each load this, after their own functions, and pass the
-- same table: { PARTITION = { shards = 25, of = 100, default = true }, ... }. `gpoolctl slurm config`
-- prints those lines.
--
-- job_submit has the last word on a job. cli_filter is for steps, which job_submit never sees, and
-- which Slurm refuses if they ask for a GPU in a job that has shards. A fault here leaves the request
-- as it was. This runs on Lua 5.1 to 5.4.

local gpool = {}

-- Takes the GPUs out of a list such as "gres:gpu:a100:1,gres:tmp:5" or "cpu=2,gres/gpu=1". Gives how
-- many there were, their type, and the rest of the list.
local function without_gpus(list)
  local count, kind, rest = 0, nil, {}
  for item in (list or ""):gmatch("[^,]+") do
    local words = {}
    for word in item:gsub("^gres[:/]", ""):gmatch("[^:=]+") do
      words[#words + 1] = word
    end
    if words[1] == "gpu" then
      local number = tonumber(words[#words])
      count = count + (number or 1)
      kind = #words > (number and 2 or 1) and words[2] or kind
    else
      rest[#rest + 1] = item
    end
  end
  return count, kind, table.concat(rest, ",")
end

-- `rest` is a list of other GRES, and this adds the shards to it.
local function with_shards(rest, shards, kind, prefix)
  local item = string.format("%sshard:%s%d", prefix or "", kind and kind .. ":" or "", shards)
  return rest == "" and item or rest .. "," .. item
end

-- The slice that a request is to have, and the type of its GPU. It has none unless it wants one GPU in
-- all, on one node, and only in partitions that are shared alike.
local function slice_for(shared, request)
  local slice
  for name in (request.partitions or ""):gmatch("[^,]+") do
    if not shared[name] or (slice and slice.shards ~= shared[name].shards) then
      return nil
    end
    slice = shared[name]
  end
  local in_job, job_kind = without_gpus(request.per_job)
  local on_node, node_kind = without_gpus(request.per_node)
  local per_task, task_kind = without_gpus(request.per_task)
  local tasks = request.tasks or request.tasks_per_node or 1
  local is_one = math.max(in_job, on_node, per_task * tasks) == 1 and without_gpus(request.per_socket) == 0
  local is_on_one_node = (request.nodes or 1) == 1 and tasks <= (request.tasks_per_node or tasks)
  if is_one and is_on_one_node and not request.exclusive then
    return slice, job_kind or node_kind or task_kind
  end
end

local function notice(slice)
  return string.format(
    "gpool: this partition shares its GPUs. The job gets %d of a GPU's %d shards: %.3g%% of its memory, "
      .. "and at least that much of its time. For more, ask for --gres=shard:N (%d at most) in place of a GPU.",
    slice.shards, slice.of, 100 * slice.shards / slice.of, slice.of)
end

local KEPT_WHOLE = "gpool: the job gets a whole GPU, since Slurm takes --cpus-per-gpu, --mem-per-gpu and "
  .. "--ntasks-per-gpu for a step only with one. With -c, --mem and -n it could share a GPU, and start sooner."

-- Runs the site's function and then ours. Either can refuse.
local function after(theirs, ours)
  return function(...)
    local verdict = theirs(...)
    if verdict ~= slurm.SUCCESS then
      return verdict
    end
    local worked, result = pcall(ours, ...)
    if not worked then
      slurm.log_info("gpool: left a request as it was: %s", tostring(result))
    end
    return worked and result or slurm.SUCCESS
  end
end

-- job_submit.lua

local function given(number)
  local is_unset = number == nil or number == slurm.NO_VAL or number == slurm.NO_VAL16
  return not is_unset and number > 0 and number or nil
end

local function default_partition(partitions)
  for name, partition in pairs(partitions) do
    if partition.flag_default == 1 then
      return name
    end
  end
end

-- Whether a script needs its options per GPU after it has started: in an srun, or as variables.
local function counts_on_per_gpu(script)
  for line in script:gmatch("[^\n]+") do
    if not line:match("^%s*#") and (line:match("%-%-%a+%-per%-gpu") or line:match("SLURM_%u+_PER_GPU")) then
      return true
    end
  end
  return false
end

-- With one GPU, what is asked for each GPU is asked for the job.
local function restate_per_gpu(job)
  local cpus, memory = without_gpus(job.cpus_per_tres), without_gpus(job.mem_per_tres)
  job.num_tasks = given(job.num_tasks) or given(job.ntasks_per_tres) or job.num_tasks
  job.ntasks_per_tres = slurm.NO_VAL16
  if cpus > 0 then
    local tasks = given(job.num_tasks) or given(job.ntasks_per_node) or 1
    job.cpus_per_task = math.ceil(cpus / tasks)
    job.pn_min_cpus = math.max(given(job.pn_min_cpus) or 1, cpus)
    job.min_cpus = math.max(given(job.min_cpus) or 1, cpus)
  end
  if memory > 0 then
    job.min_mem_per_node = memory
  end
  job.cpus_per_tres, job.mem_per_tres = "", ""
end

local function submit(shared, job, partitions)
  local slice, kind = slice_for(shared, {
    partitions = job.partition or default_partition(partitions),
    per_job = job.tres_per_job,
    per_node = job.tres_per_node,
    per_socket = job.tres_per_socket,
    per_task = job.tres_per_task,
    nodes = math.max(given(job.min_nodes) or 1, given(job.max_nodes) or 1),
    tasks = given(job.num_tasks),
    tasks_per_node = given(job.ntasks_per_node),
    exclusive = job.shared == 0,
  })
  if not slice then
    return
  end
  local has_per_gpu = job.cpus_per_tres or job.mem_per_tres or given(job.ntasks_per_tres)
  if (job.script and counts_on_per_gpu(job.script)) or (has_per_gpu and not job.script) then
    slurm.log_user("%s", KEPT_WHOLE)
    return
  end
  if not job.script then
    -- srun would go on to ask for a GPU for its step, and be refused with no reason given.
    slurm.log_user("gpool: this partition shares its GPUs. Ask for --gres=shard:%d in place of a GPU.", slice.shards)
    return slurm.ERROR
  end

  local function rest(list)
    return (select(3, without_gpus(list)))
  end
  -- Newer releases write "gres/" where older ones write "gres:".
  local prefix = ((job.tres_per_job or "") .. (job.tres_per_node or "") .. (job.tres_per_task or "")):match("gres[:/]")
  if without_gpus(job.tres_per_node) == 0 then
    job.min_nodes, job.max_nodes = 1, 1
  end
  restate_per_gpu(job)
  job.tres_per_node = with_shards(rest(job.tres_per_node), slice.shards, kind, prefix)
  job.tres_per_job, job.tres_per_task = rest(job.tres_per_job), rest(job.tres_per_task)
  -- The card's clocks are not one tenant's to set.
  job.tres_bind, job.tres_freq = "", ""
  slurm.log_user("%s", notice(slice))
end

function gpool.job_submit(shared)
  slurm_job_submit = after(slurm_job_submit, function(job, partitions)
    return submit(shared, job, partitions)
  end)
end

-- cli_filter.lua

local COUNTS = { "gpus", "gpus-per-node", "gpus-per-task" }

-- An option such as --gpus=a100:1, as a list of GRES.
local function as_list(value)
  return (value or ""):gsub("[^,]+", "gpu:%0")
end

local function asked(options)
  return {
    per_job = as_list(options["gpus"]),
    per_node = as_list(options["gpus-per-node"]) .. "," .. (options["gres"] or ""),
    per_socket = as_list(options["gpus-per-socket"]),
    per_task = options["gpus-per-task"] and as_list(options["gpus-per-task"]) or options["tres-per-task"],
  }
end

local function ask_for_shards(options, shards, kind)
  local gres = options["gres"] or ""
  if gres ~= "none" and not gres:match("shard") then
    local _, _, rest = without_gpus(gres)
    options["gres"] = with_shards(rest:gsub("gres[:/]", ""), shards, kind)
  end
  -- An option cannot be unset, but an empty one asks for nothing.
  for _, name in ipairs(COUNTS) do
    if options[name] then
      options[name] = ""
    end
  end
  local per_task, _, rest = without_gpus(options["tres-per-task"])
  if per_task > 0 then
    options["tres-per-task"] = rest
  end
end

-- How many shards a running job has on each node. gpool's TaskProlog says, in the job's own processes.
local function shards_of(job)
  local known = (os.getenv("GPOOL_SLURM") or ""):match("^" .. job .. ":(%d+)$")
  if known then
    return tonumber(known)
  end
  local squeue = io.popen("squeue --noheader --job " .. job .. " --Format tres-per-node:200 2>/dev/null")
  local gres = squeue:read("*a")
  squeue:close()
  return tonumber(gres:match("shard[^,%s]*[:=](%d+)") or 0)
end

-- A step that asks for no GRES has its job's.
local function filter_step(options, job)
  local most = 0
  for _, list in pairs(asked(options)) do
    most = math.max(most, (without_gpus(list)))
  end
  local shards = most == 1 and shards_of(job) or 0
  if shards > 0 then
    ask_for_shards(options, shards)
  end
end

local function filter_allocation(shared, options)
  local function number(name)
    local value = tonumber((options[name] or ""):match("%d+$") or "")
    return value and not options[name]:match("^%-") and given(value) or nil
  end
  local request = asked(options)
  request.partitions = options["partition"]
  for name, slice in pairs(shared) do
    request.partitions = request.partitions or (slice.default and name or nil)
  end
  request.nodes, request.tasks_per_node = number("nodes"), number("ntasks-per-node")
  request.tasks = number("ntasks") ~= 1 and number("ntasks") or nil
  request.exclusive = options["exclusive"] == "exclusive"
  local slice, kind = slice_for(shared, request)
  local has_per_gpu = number("cpus-per-gpu") or number("ntasks-per-gpu") or (options["mem-per-gpu"] or ""):match("^%d")
  if slice and not has_per_gpu then
    if without_gpus(request.per_node) == 0 then
      options["nodes"] = "1"
    end
    ask_for_shards(options, slice.shards, kind)
    slurm.log_info("%s", notice(slice))
  end
end

function gpool.cli_filter(shared)
  slurm_cli_pre_submit = after(slurm_cli_pre_submit, function(options)
    local job = options["type"] == "srun" and (options["jobid"] or ""):match("^%d+$")
    if job then
      filter_step(options, job)
    elseif options["type"] == "srun" or options["type"] == "salloc" then
      filter_allocation(shared, options)
    end
  end)
end

return gpool
