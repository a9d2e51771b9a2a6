//! New jobs, and which GPUs they get.

use std::time::{Duration, Instant};

use gpool_api::name::{check_name, names_gpu};
use gpool_api::v1::{self, create_job_response};
use gpool_config::Choice;
use gpool_scheduler::JobId;

use super::ledger::Ledger;
use super::observation::Kind;
use super::{Gpu, Job, Place, Refusal, Registry};
use crate::logging::audit;
use crate::users::Caller;

#[derive(Clone, Default)]
pub struct Request {
    pub name: Option<String>,
    pub command: String,
    /// Indices or UUIDs.
    pub gpus: Vec<String>,
    /// How many to choose from those, or from all. By default all of those, or else one.
    pub count: Option<usize>,
    pub choice: Choice,
    /// The key that the job is to have, if it will wait for room.
    pub ticket: Option<JobId>,
}

/// A job that has no GPUs yet.
#[derive(Clone, Debug, PartialEq)]
pub struct Wish {
    pub job: Job,
    pub by: Caller,
    /// The UUIDs of the GPUs that it will take. Empty for any.
    pub among: Vec<String>,
    pub count: usize,
}

/// The number of a GPU, and whether a job may start there.
pub(super) type Offer = (usize, Result<(), Refusal>);

impl Registry {
    /// Makes the caller, and all that descends from it, a job. A refresh looks at every process, so when
    /// jobs start in a crowd they share one, and refreshing takes a tenth of the time at most. Only a
    /// fresh registry refuses a job.
    pub fn start(
        &mut self,
        caller: &Caller,
        request: &Request,
    ) -> Result<v1::CreateJobResponse, Refusal> {
        if let Some(answer) = self.answer_ticket(caller, request) {
            return Ok(answer);
        }
        self.expect(caller.process, caller.uid);
        if Instant::now() < self.fresh_until
            && let Ok(created) = self.create(caller, request)
        {
            return Ok(created);
        }
        self.refresh();
        self.create(caller, request)
    }

    fn create(
        &mut self,
        caller: &Caller,
        request: &Request,
    ) -> Result<v1::CreateJobResponse, Refusal> {
        self.require_gpus()?;
        if let Some(job) = self.job_of(caller.process, caller.uid).filter(|job| job.grant.is_some())
        {
            return self.stay_in(job, request);
        }
        self.check_may_start(caller)?;
        let wish = self.wish(caller, request)?;
        let key = wish.job.key;
        if request.ticket.is_some() {
            self.enqueue(wish)?;
            return self.answer_ticket(caller, request).ok_or(Refusal::Invisible);
        }
        let ledgers: Vec<_> = self.gpus.iter().map(|gpu| self.earmarked_ledger(gpu)).collect();
        let offers = self.accept_offers(&wish, self.offers(&wish, &ledgers))?;
        self.launch(wish, offers, Duration::ZERO);
        Ok(self.created(&self.jobs[&key], request))
    }

    /// Whether the caller may have one more job, whatever its terms.
    pub(super) fn check_may_start(&self, caller: &Caller) -> Result<(), Refusal> {
        if caller.is_admin || self.is_observing() {
            return Ok(());
        }
        if let Some(job) = self.job_of(caller.process, caller.uid).filter(|job| job.overseen) {
            return Err(Refusal::Overseen(job.id.clone()));
        }
        let most = self.config.users.max_jobs;
        match self.live_or_waiting().filter(|job| job.uid == caller.uid).count() < most {
            true => Ok(()),
            false => Err(Refusal::TooManyJobs(most)),
        }
    }

    fn wish(&self, caller: &Caller, request: &Request) -> Result<Wish, Refusal> {
        let id = request.name.clone().unwrap_or_else(|| self.unused_name(&request.command));
        check_name(&id)?;
        if self.is_taken(&id) {
            return Err(Refusal::NameTaken(id));
        }
        let mut job = Job::new(id, caller, self.config.terms(&request.choice)?);
        job.key = request.ticket.unwrap_or(job.key);
        if self.live_or_waiting().any(|other| other.key == job.key) {
            return Err(Refusal::TicketTaken);
        }
        let mut among = Vec::new();
        for name in &request.gpus {
            let uuid = &self.gpu(name)?.card.uuid;
            if !among.contains(uuid) {
                among.push(uuid.clone());
            }
        }
        let count = request.count.unwrap_or(among.len().max(1));
        Ok(Wish { job, by: caller.clone(), among, count })
    }

    /// The roomiest GPUs that admit the job. If too few do, the rest are those that are nearest to it.
    /// `ledgers` has one for each GPU.
    pub(super) fn offers(&self, wish: &Wish, ledgers: &[Ledger]) -> Vec<Offer> {
        let Wish { job, by, among, count } = wish;
        let offer = |gpu: &Gpu| {
            let ledger = &ledgers[gpu.number];
            let admitted = (self.check_open(gpu))
                .and_then(|()| self.admit(gpu, ledger, job, job.terms, by.is_admin));
            let refusal = admitted.as_ref().err();
            let is_shut = refusal.is_some_and(|refusal| refusal.rivals().is_none());
            // The job may be too large for this GPU, and not for another.
            let never =
                || self.admit(gpu, &Ledger::default(), job, job.terms, by.is_admin).is_err();
            let is_closed = matches!(refusal, Some(Refusal::Closed { .. }));
            let rank = (refusal.is_some() && never(), is_closed, is_shut, refusal.is_some());
            ((rank, self.crowding(gpu, ledger, job)), (gpu.number, admitted))
        };
        // CUDA shows a process only one MIG instance.
        let suits = |gpu: &&Gpu| match among.is_empty() {
            true => *count == 1 || gpu.card.instance.is_none(),
            false => among.contains(&gpu.card.uuid),
        };
        let mut offers: Vec<_> = self.present().filter(suits).map(offer).collect();
        offers.sort_by(|a, b| a.0.cmp(&b.0));
        offers.into_iter().take(*count).map(|(_, offer)| offer).collect()
    }

    /// Gives the offers back if the job can start on them. An observer waives all but a closure.
    pub(super) fn accept_offers(
        &self,
        wish: &Wish,
        mut offers: Vec<Offer>,
    ) -> Result<Vec<Offer>, Refusal> {
        let (asked, has) = (wish.count, offers.len());
        if has < asked {
            return Err(Refusal::TooFewGpus { asked, has });
        }
        let stands = |(_, admitted): &mut Offer| match admitted {
            Ok(()) => false,
            Err(refusal) => !self.is_observing() || matches!(refusal, Refusal::Closed { .. }),
        };
        let refusals: Vec<_> =
            offers.extract_if(.., stands).filter_map(|(_, it)| it.err()).collect();
        match refusals.into_iter().next() {
            None => Ok(offers),
            Some(refusal) if asked == 1 || asked == wish.among.len() => Err(refusal),
            Some(cause) => {
                Err(Refusal::TooFewFit { asked, fit: offers.len(), cause: cause.into() })
            }
        }
    }

    pub(super) fn launch(
        &mut self,
        Wish { mut job, by, .. }: Wish,
        offers: Vec<Offer>,
        queued: Duration,
    ) {
        audit!(by, job = job.id, terms = %job.terms, "started a job");
        for (number, admitted) in offers {
            let place = if admitted.is_ok() { Place::Reserved } else { Place::Guest };
            job.gpus.insert(self.gpus[number].card.uuid.clone(), place);
            if let Err(refusal) = admitted {
                let finding = format!("would have been refused: {refusal}");
                self.findings.note(&job, Kind::Admission, finding);
            }
        }
        self.open_stretches(&mut job);
        if let Some(first) = job.stretches.values_mut().next() {
            first.queued = queued.as_millis() as u64;
        }
        self.disown(by.process);
        self.commit(job);
    }

    /// The GPUs come in the order in which they were named, or else by index.
    pub(super) fn created(&self, job: &Job, request: &Request) -> v1::CreateJobResponse {
        let mut gpus: Vec<_> = self.gpus_of(job).collect();
        gpus.sort_by_key(|Gpu { card, .. }| {
            (request.gpus.iter().position(|it| names_gpu(it, card.index, &card.uuid)), card.index)
        });
        let note = |gpu: &&Gpu| {
            format!(
                "the job's share of GPU {} reaches into the quotas of groups that are not using them, \
                 and will shrink while they do",
                gpu.card.index
            )
        };
        v1::CreateJobResponse {
            id: job.id.clone(),
            places: gpus.iter().map(|gpu| self.place_of(job, gpu)).collect(),
            mark: job.key.0,
            terms: Some(job.terms.into()),
            notes: gpus.iter().filter(|gpu| self.borrows_quota(gpu, job)).map(note).collect(),
            waiting: None,
        }
    }

    pub(super) fn place_of(&self, job: &Job, gpu: &Gpu) -> create_job_response::Place {
        let memory_limit_bytes = self.enforced(job.terms_on(&gpu.card.uuid).memory, gpu);
        create_job_response::Place { gpu_uuid: gpu.card.uuid.clone(), memory_limit_bytes }
    }
}
